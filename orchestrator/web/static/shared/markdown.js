// The Markdown that models write, as elements. HTML in it is text, and an image is only a link.

import { h } from "./dom.js";
import { inline } from "./markdown-inline.js";
import { copyButton } from "./widgets.js";

export { isWebAddress } from "./markdown-inline.js";

const MAX_DEPTH = 12;
const FENCE = /^( *)(`{3,}|~{3,})([^`]*)$/;
const INDENTED = /^(?: {4}|\t)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)$/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^([ \t]*)([-*+]|\d{1,9}[.)]) +/;
const TABLE_RULE = /^[ |:-]+$/;

const sources = new WeakMap();

/** For a text that grows: blocks that have not changed stay, and so does a selection in them. */
export function renderMarkdown(container, text) {
  const blocks = splitBlocks(text.split(/\r?\n/));
  blocks.forEach((block, index) => {
    const [old, source] = [container.children[index], block.lines.join("\n")];
    if (old && sources.get(old) === source) return;
    const element = block.render(block.lines, 0);
    sources.set(element, source);
    if (old) old.replaceWith(element);
    else container.append(element);
  });
  while (container.children.length > blocks.length) container.lastElementChild.remove();
}

function splitBlocks(lines) {
  const blocks = [];
  for (let start = 0; start < lines.length; ) {
    if (isBlank(lines[start])) {
      start++;
      continue;
    }
    const [render, end] = blockAt(lines, start);
    blocks.push({ render, lines: lines.slice(start, end) });
    start = end;
  }
  return blocks;
}

/** How to render the block that starts here, and the line after it. */
function blockAt(lines, start) {
  const until = (ends) => {
    let end = start + 1;
    while (end < lines.length && !ends(lines[end], end)) end++;
    return end;
  };
  const line = lines[start];
  if (FENCE.test(line)) return [code, until((other) => closes(line, other)) + 1];
  if (INDENTED.test(line) && !ITEM.test(line)) return [indented, until((other) => !isBlank(other) && !INDENTED.test(other))];
  if (HEADING.test(line)) return [heading, start + 1];
  if (RULE.test(line)) return [() => h("hr"), start + 1];
  if (QUOTE.test(line)) return [quote, until((other) => !QUOTE.test(other))];
  if (ITEM.test(line)) return [list, until((other, n) => endsList(line, other, lines[n - 1]))];
  if (startsTable(lines, start)) return [table, until((other) => !other.includes("|"))];
  return [paragraph, until((other, n) => isBlank(other) || interrupts(other) || startsTable(lines, n))];
}

function isBlank(line) {
  return !line.trim();
}

function interrupts(line) {
  return [FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(line));
}

function closes(opening, line) {
  const [fence, text] = [FENCE.exec(opening)[2], line.trim()];
  return text.startsWith(fence) && !text.replaceAll(fence[0], "");
}

function indentOf(line) {
  return line.match(/^[ \t]*/)[0].replaceAll("\t", "    ").length;
}

/** Less that much of its indent. A tab that lies deeper stays, as code may need it. */
function outdented(line, width) {
  let [cut, taken] = [0, 0];
  while (taken < width && [" ", "\t"].includes(line[cut])) taken += line[cut++] === " " ? 1 : 4;
  return line.slice(cut);
}

function isNumbered(line) {
  return /\d/.test(ITEM.exec(line)[2]);
}

function endsList(first, line, before) {
  if (isBlank(line) || indentOf(line) >= indentOf(first) + 2) return false;
  if (ITEM.test(line) && !RULE.test(line)) return isNumbered(line) !== isNumbered(first);
  return isBlank(before) || interrupts(line);
}

function startsTable(lines, start) {
  const next = lines[start + 1] ?? "";
  return lines[start].includes("|") && TABLE_RULE.test(next) && next.includes("-") && next.includes("|");
}

function nested(lines, depth) {
  if (depth >= MAX_DEPTH) return paragraph(lines);
  return splitBlocks(lines).map((block) => block.render(block.lines, depth + 1));
}

function paragraph(lines) {
  return h("p", inline(lines.join("\n").trim()));
}

function heading([line]) {
  const [, marks, text] = HEADING.exec(line);
  return h(`h${Math.min(6, marks.length + 2)}`, inline(text)); // below the page's own headings
}

function code([opening, ...lines]) {
  const [, indent, , language] = FENCE.exec(opening);
  if (lines.length && closes(opening, lines.at(-1))) lines.pop();
  return listing(language.trim(), lines.map((line) => outdented(line, indent.length)).join("\n"));
}

function indented(lines) {
  return listing("", lines.map((line) => outdented(line, 4)).join("\n").trimEnd());
}

function listing(language, text) {
  const caption = h("figcaption", h("span", language), copyButton("Copy", () => text));
  return h("figure.code", caption, h("pre", { tabindex: 0 }, h("code", text)));
}

function quote(lines, depth) {
  return h("blockquote", nested(lines.map((line) => line.replace(QUOTE, "")), depth));
}

function list(lines, depth) {
  const items = [];
  let width = 0;
  for (const line of lines) {
    const marker = indentOf(line) < indentOf(lines[0]) + 2 && ITEM.exec(line);
    if (marker) items.push([line.slice((width = marker[0].length))]);
    else items.at(-1).push(outdented(line, width));
  }
  const children = items.map((item) => h("li", nested(item, depth)));
  return isNumbered(lines[0]) ? h("ol", { start: parseInt(lines[0]) }, children) : h("ul", children);
}

function table([head, rule, ...rows]) {
  const cells = (line) => line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim());
  const aligns = cells(rule).map((cell) => (cell.endsWith(":") ? (cell.startsWith(":") ? "center" : "right") : null));
  const row = (tag, line) => h("tr", cells(line).map((cell, n) => h(tag, { "--align": aligns[n] }, inline(cell))));
  return h("div.scrolls", { tabindex: 0 }, h("table", h("thead", row("th", head)), h("tbody", rows.map((line) => row("td", line)))));
}
