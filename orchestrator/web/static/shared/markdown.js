// The Markdown that models write, as elements. HTML in it is text, and an image is only a link.

import { h } from "./dom.js";
import { highlighted } from "./highlight.js";
import { parser } from "./markdown-parser.js";
import { formula } from "./math.js";
import { copyButton } from "./widgets.js";

export { isWebAddress } from "./markdown-parser.js";

const drawn = new WeakMap(); // for each container, its text and its blocks

/** For a text that grows: only its end is parsed again. Other blocks stay, and so does a selection in them. */
export function renderMarkdown(container, markdown) {
  const text = markdown.replace(/\r\n?/g, "\n");
  const old = drawn.get(container) ?? { text: "", blocks: [] };
  // A link's definition may lie anywhere, so a text that has one is parsed whole.
  const grows = text.startsWith(old.text) && !/^[ >]*\[[^\]\n]{1,999}\]:/m.test(text);
  const settled = grows ? Math.max(0, old.blocks.slice(0, -1).findLastIndex((block) => block.afterGap)) : 0;
  const blocks = [...old.blocks.slice(0, settled), ...parseBlocks(text, settled && old.blocks[settled].start)];
  for (let index = settled; index < blocks.length; index++) {
    if (blocks[index].source === old.blocks[index]?.source) continue;
    const [element] = elements(blocks[index].tokens);
    if (container.children[index]) container.children[index].replaceWith(element);
    else container.append(element);
  }
  while (container.children.length > blocks.length) container.lastElementChild.remove();
  drawn.set(container, { text, blocks });
}

/** The outermost blocks from that character on. Two with the same `source` look the same. */
function parseBlocks(text, from) {
  const [rest, found, blocks] = [text.slice(from), {}, []];
  const tokens = parser.parse(rest, found);
  const definitions = JSON.stringify(found.references ?? {});
  const starts = [from, ...Array.from(rest.matchAll(/\n/g), (match) => from + match.index + 1)];
  for (const token of tokens) {
    if (token.level === 0 && token.nesting >= 0) {
      const [start, end] = token.map.map((line) => starts[line]);
      blocks.push({ start, afterGap: text.endsWith("\n\n", start), source: definitions + text.slice(start, end), tokens: [] });
    }
    blocks.at(-1).tokens.push(token);
  }
  return blocks;
}

/** The parser's own renderer makes a string of HTML, which the page's policy refuses. */
function elements(tokens) {
  const open = [{ children: [] }];
  for (const token of tokens) {
    if (token.hidden) continue; // the paragraphs of a tight list
    if (token.nesting > 0) open.push({ token, children: [] });
    else {
      const made = token.nesting ? parent(open.pop()) : leaf(token);
      open.at(-1).children.push(made);
    }
  }
  return open[0].children;
}

function parent({ token, children }) {
  const { tag } = token;
  if (tag === "a") return link(token.attrGet("href"), children);
  if (tag === "ol") return h("ol", { start: token.attrGet("start") }, children);
  if (tag === "table") return h("div.scrolls", { tabindex: 0 }, h("table", children));
  if (tag === "th" || tag === "td") return h(tag, { "--align": token.attrGet("style")?.split(":")[1] }, children);
  if (token.type === "heading_open") return h(`h${Math.min(6, Number(tag[1]) + 2)}`, children); // below the page's own
  return h(tag === "s" ? "del" : tag, children);
}

function leaf(token) {
  const { type, content } = token;
  if (type === "inline") return elements(token.children);
  if (type === "softbreak" || type === "hardbreak") return "\n";
  if (type === "hr") return h("hr");
  if (type === "code_inline") return h("code", content);
  if (type === "image") return link(token.attrGet("src"), content || token.attrGet("src"));
  if (type === "math") return formula(content, token.meta);
  if (type === "fence" || type === "code_block") return listing(token.info.trim().split(/\s/)[0], content.replace(/\n$/, ""));
  return content;
}

function link(href, label) {
  return href ? h("a", { href, title: href, target: "_blank", rel: "noreferrer" }, label) : h("span", label);
}

function listing(language, text) {
  if (language === "math") return formula(text, { source: text, display: true });
  const caption = h("figcaption", h("span", language), copyButton("Copy", () => text));
  return h("figure.code", caption, h("pre", { tabindex: 0 }, highlighted(text, language)));
}
