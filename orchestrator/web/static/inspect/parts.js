// What the sections of Inspect share.

import { h } from "../shared/dom.js";
import { withoutFolder } from "../shared/format.js";

export function part(title, extras, ...content) {
  return h("section.part", { "aria-label": title }, h("div.part-head", h("h3", title), extras), content);
}

/** Where a value came from: the request, a line of a file, a flag or a default. */
export function source(text) {
  const kind = text === "request" ? "good" : /:\d+$|^--/.test(text) ? "info" : "plain";
  return h(`span.badge.${kind}`, { title: text }, withoutFolder(text));
}
