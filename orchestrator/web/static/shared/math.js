// LaTeX as MathML, which the browser lays out. The library is fetched for the first formula.

import { fill, h } from "./dom.js";

const MAX_CHARS = 10_000;
const MAX_SIZE = [20, 200]; // of a rule or a space, in em and in points
let library = null;
let stylesheet = null;

/** It shows `source` until the library is here, and for good if that is not LaTeX. */
export function formula(tex, { source, display }) {
  const element = h(display ? "span.formula.display" : "span.formula", source);
  if (tex.length <= MAX_CHARS) typeset(element, tex, display).catch((error) => (element.title = error.message));
  return element;
}

async function typeset(element, tex, displayMode) {
  stylesheet ??= document.head.appendChild(h("link", { rel: "stylesheet", href: import.meta.resolve("../vendor/temml.css") }));
  library ??= (await import("../vendor/temml.js")).default;
  const tree = library.__renderToMathMLTree(tex, { displayMode, annotate: true, throwOnError: true, maxSize: MAX_SIZE });
  fitToPage(tree);
  fill(element, tree.toNode());
}

/** The page's policy forbids a style attribute, and a \label must not take an id of the page's. */
function fitToPage(node) {
  if (node.attributes?.style) node.style = { cssText: node.attributes.style, ...node.style };
  delete node.attributes?.style;
  delete node.attributes?.id;
  node.children?.forEach(fitToPage);
}
