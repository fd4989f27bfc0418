// What the YAML's cuts and trims took from the reply.

import { h } from "../shared/dom.js";
import { part, source } from "./parts.js";
import { visible } from "./tokens.js";

export function removals({ removed }) {
  if (!removed?.length) return null;
  const row = ({ rule, texts, source: from }) =>
    h("tr", h("th", { scope: "row" }, rule), h("td", h("div.value", texts.map((text) => h("del", visible(text))))), h("td", source(from)));
  return part("What was removed", null, h("table.sourced.removed", h("tbody", removed.map(row))));
}
