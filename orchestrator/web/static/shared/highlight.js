// Colours for code. The library is fetched when the first listing names a language.

import { fill, h } from "./dom.js";

const MAX_CHARS = 30_000; // a listing that grows is coloured afresh each time
let library = null;

export function highlighted(text, language) {
  const code = h("code", text);
  if (language && text.length <= MAX_CHARS) colour(code, text, language).catch(() => {}); // it stays plain
  return code;
}

async function colour(code, text, language) {
  library ??= (await import("../vendor/highlight.js")).default;
  if (!library.getLanguage(language)) return;
  // The result's tree, since its `value` is a string of HTML, which the page's policy refuses.
  fill(code, spans(library.highlight(text, { language, ignoreIllegals: true })._emitter.root));
}

function spans(node) {
  if (typeof node === "string") return node;
  const children = node.children.map(spans);
  return node.scope ? h("span", { class: `hljs-${node.scope.split(".")[0]}` }, children) : children;
}
