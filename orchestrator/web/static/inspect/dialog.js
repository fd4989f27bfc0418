// "Why did it say that?": all that went into one reply.

import { h } from "../shared/dom.js";
import { counted, number, percent } from "../shared/format.js";
import { copyButton, openDialog, stackedBar, warnings } from "../shared/widgets.js";
import { cacheAccount } from "./cache.js";
import { ending } from "./ending.js";
import { part, source } from "./parts.js";
import { mediaToken } from "./pictures.js";
import { removals } from "./removals.js";
import { tokenBox, visible } from "./tokens.js";

const MAIN_SETTINGS = ["system_prompt", "template", "backend", "context_size", "temperature", "top_k", "top_p", "max_tokens", "seed"];

const NO_RECORD = "There is no record of this turn's prompt and settings. Retry makes one, with the settings of today.";

/** Nothing is asked of the server, whose YAML may have changed since. */
export function inspect(turn) {
  openDialog("large", "Why did it say that?", h("div.inspection", verdict(turn), turn.explanation ? record(turn) : h("p.muted", NO_RECORD)));
}

function record(turn) {
  const notices = turn.state === "done" ? turn.warnings : turn.explanation.warnings;
  const tokens = h("div.stack", warnings(notices), prompt(turn), cacheAccount(turn), reply(turn), removals(turn));
  return h("div.columns", tokens, h("div.stack", settings(turn), stops(turn)));
}

function verdict(turn) {
  const [tone, headline, detail] = ending(turn);
  return h(`section.verdict.${tone}`, { "aria-label": "Why it ended" }, h("div", h("h3", headline), h("p", detail)), context(turn));
}

function context({ explanation, usage, tokens }) {
  const size = explanation?.settings.context_size.value;
  if (!size) return null;
  const cached = usage?.prompt_tokens_details.cached_tokens ?? 0;
  const parts = [
    { label: "cached", value: cached, colour: "series-2" },
    { label: usage ? "read" : "in the prompt", value: (usage?.prompt_tokens || explanation.num_tokens || explanation.tokens.length) - cached, colour: "series-1" },
    { label: "written", value: usage?.completion_tokens ?? tokens.length, colour: "series-3" },
  ];
  return h("div.context", h("p.muted", `Its context of ${counted(size, "token")}`), stackedBar(parts, size, number, "free"));
}

function prompt({ explanation, usage, request, cache }) {
  const { pieces, tokens: ids, healed, media = [], messages = [] } = explanation;
  const text = explanation.prompt || messages.map(({ role, content }) => `${role}: ${content}`).join("\n\n");
  const copy = copyButton("Copy", () => text);
  const plain = h("pre.plain", { tabindex: 0 }, text);
  if (!pieces.length) {
    const why = messages.length ? "This backend gets the messages, and makes the prompt itself." : "This backend does not show its tokens.";
    return part("What it read", copy, plain, h("p.muted", why));
  }

  const markers = new Set(explanation.special);
  const cached = usage?.prompt_tokens_details.cached_tokens ?? 0;
  const tokens = [];
  for (let n = 0; n < pieces.length; ) {
    const one = media.find(({ position }) => position === n);
    const kind = n < cached ? "cached" : "read";
    const token = one ? { ...mediaToken(one, request), kind: `media.${kind}` } : { text: pieces[n], kind: markers.has(n) ? "marker" : kind };
    const end = n + (one?.tokens || 1);
    const differs = n <= cache?.difference?.token && cache.difference.token < end;
    tokens.push({ ...token, n, differs, kind: differs ? `${token.kind}.differs` : token.kind });
    n = end;
  }
  const describe = ({ n, about, differs }) => [
    about ? h("span", about) : h("code.stop", visible(pieces[n])),
    h("span", `Token ${number(n + 1)} of ${number(pieces.length)}${about ? "" : `, id ${ids[n]}`}`),
    differs && h("span.badge.warn", "the first that differs from an earlier prompt"),
    markers.has(n) && h("span.badge", "marker"),
    n < cached && h("span.badge", "from the cache"),
    Boolean(healed) && n === pieces.length - 1 && h("span.badge.warn", "held back: the reply's first token starts with it"),
  ];
  const box = tokenBox("The prompt's tokens", tokens, (index) => describe(tokens[index]));
  plain.hidden = true;
  function flip(event) {
    [box.hidden, plain.hidden] = [plain.hidden, box.hidden];
    event.currentTarget.ariaPressed = String(box.hidden);
  }
  const key = h(
    "p.key",
    h("span.token.marker", "marker"),
    cached > 0 && h("span.token.cached", "cached"),
    h("span.token.read", "read"),
    h("span", visible(" "), " space"),
    h("span", visible("\n"), " newline"),
  );
  const asText = h("button.quiet", { "aria-pressed": "false", onclick: flip }, "Plain text");
  return part("What it read", [h("span.muted", counted(pieces.length, "token")), h("span.pushed"), asText, copy], box, plain, key);
}

function reply({ tokens }) {
  if (!tokens?.length) return null;
  const shown = tokens.map(({ text, chance }) => ({ text, kind: "written", doubt: 1 - chance }));
  const leastLikely = tokens.reduce((least, token, n) => (token.chance < tokens[least].chance ? n : least), 0);
  const box = tokenBox("The reply's tokens", shown, (n) => rivals(tokens[n]), leastLikely);
  const key = h("p.key", "The stronger the tint, the less sure the model was. These are its own odds, before temperature and penalties.");
  return part("What it wrote", h("span.muted", "Point at a token to see its rivals"), box, key);
}

function rivals(token) {
  const isChosen = (rival) => rival.text === token.text && rival.chance === token.chance;
  const all = token.rivals.some(isChosen) ? token.rivals : [...token.rivals.slice(0, -1), token];
  const row = (rival) =>
    h(isChosen(rival) ? "li.taken" : "li", { "--share": rival.chance }, h("code", visible(rival.text)), h("span.odds"), h("span", percent(rival.chance)));
  return h("ol.rivals", all.map(row));
}

function settings({ explanation, request }) {
  const { value: given, source: from } = explanation.settings.seed;
  const seed = { value: explanation.seed ?? given, source: given === null && explanation.seed ? "drawn at random" : from };
  const all = Object.entries({ ...explanation.settings, seed });
  const matters = ([name, setting]) => MAIN_SETTINGS.includes(name) || setting.source !== "default";
  const spelled = (value) => (value === null ? "unset" : typeof value === "string" ? value : JSON.stringify(value));
  const row = ([name, setting]) => h("tr", h("th", { scope: "row" }, name), h("td", h("div.value", spelled(setting.value))), h("td", source(setting.source)));
  const table = (rows) => h("table.sourced", h("tbody", rows.map(row)));
  const rest = all.filter((setting) => !matters(setting));
  const copy = copyButton("Copy request", () => JSON.stringify(request, null, 2));
  const folded = h("details", h("summary", `${rest.length} more at their defaults`), table(rest));
  return part("Settings", [h("span.pushed"), copy], table(all.filter(matters)), folded);
}

function stops({ explanation, stoppedBy }) {
  const row = ([text, from]) => h(text === stoppedBy ? "tr.hit" : "tr", h("td", h("code.stop", visible(text))), h("td", source(from)));
  const rows = Object.entries(explanation.stop_sources).map(row);
  return part("What can end it", null, rows.length ? h("table.sourced", h("tbody", rows)) : h("p.muted", "Only its length."));
}
