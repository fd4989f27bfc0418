// Tokens that can be read, pointed at, and walked through with the arrow keys.

import { fill, h } from "../shared/dom.js";

const SIGNS = { " ": "·", "\n": "↵", "\t": "→" };
// What shows as nothing, as an ordinary space, or as one of our signs.
const UNSEEN = /([\p{C}\p{Z}·↵→])/u;

/** The text with each space and invisible character as a sign. */
export function visible(text) {
  return text.split(UNSEEN).map((part, index) => (index % 2 ? sign(part) : part));
}

function sign(character) {
  if (character in SIGNS) return h("span.sign", SIGNS[character]);
  return h("span.sign.boxed", `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`);
}

/** `tokens` have a `text`, a `kind` and maybe a `doubt` or a `face` to show. `describe` tells of the one at an index. */
export function tokenBox(label, tokens, describe, first = 0) {
  const readout = h("div.readout", { "aria-live": "polite" });
  const spans = tokens.map((token, index) =>
    h(`span.token.${token.kind}`, { "data-index": index, "data-odd": index % 2 === 1, "--doubt": token.doubt }, token.face ?? visible(token.text)),
  );
  const lines = [h("div.token-line")];
  spans.forEach((span, index) => {
    lines.at(-1).append(span);
    if (tokens[index].text.includes("\n")) lines.push(h("div.token-line"));
  });
  let chosen = first;

  function choose(index) {
    spans[chosen].classList.remove("chosen");
    chosen = Math.max(0, Math.min(spans.length - 1, index));
    spans[chosen].classList.add("chosen");
    fill(readout, describe(chosen));
  }

  function point(event) {
    const span = event.target.closest(".token");
    if (span && Number(span.dataset.index) !== chosen) choose(Number(span.dataset.index));
  }

  function walk(event) {
    const target = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: Infinity }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    choose(target);
    spans[chosen].scrollIntoView({ block: "nearest" });
  }

  choose(first);
  const attributes = { tabindex: 0, role: "group", "aria-label": `${label}. The left and right arrows move through them.` };
  return h("div.token-box", h("div.tokens", { ...attributes, onpointermove: point, onclick: point, onkeydown: walk }, lines), readout);
}
