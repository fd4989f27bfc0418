// Code, emphasis and links within a line of Markdown.

import { h } from "./dom.js";

const MAX_DEPTH = 6;
// Each span has a longest length, so that one that never closes costs no more than that.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[\\`*_[\]~|#<>!+.-])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>[^]{1,1000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /(?<address>\bhttps?:\/\/[^\s<>()[\]]{0,2000}[^\s<>()[\].,;:!?'"*_])/,
    /(?<twice>\*\*|(?<!\w)__)(?=\S)(?<strong>[^]{0,500}?\S)\k<twice>(?![*_])/,
    /~~(?=\S)(?<struck>[^]{0,500}?\S)~~/,
    /(?<![\w*])(?<once>[*_])(?![\s*_])(?<emphasis>.{0,500}?[^\s*])\k<once>(?![\w*])/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

export function inline(text, depth = 0) {
  if (depth >= MAX_DEPTH) return [text];
  const parts = [];
  let position = 0;
  for (const match of text.matchAll(SPAN)) {
    parts.push(text.slice(position, match.index), span(match, depth + 1));
    position = match.index + match[0].length;
  }
  return [...parts, text.slice(position)];
}

function span(match, depth) {
  const { escaped, code, label, target, address, strong, struck, emphasis } = match.groups;
  if (escaped) return escaped;
  if (code) return h("code", code);
  if (address) return link(address, address);
  if (target) return isWebAddress(target) ? link(target, label ? inline(label, depth) : target) : match[0];
  if (strong) return h("strong", inline(strong, depth));
  return h(struck ? "del" : "em", inline(struck ?? emphasis, depth));
}

function link(href, label) {
  return h("a", { href, title: href, target: "_blank", rel: "noreferrer" }, label);
}

export function isWebAddress(url) {
  return /^(https?:\/\/|mailto:)/i.test(url);
}
