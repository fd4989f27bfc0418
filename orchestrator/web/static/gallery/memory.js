// The memory that an entry would need, from the headers of its files.

import { get } from "../shared/api.js";
import { fill, h } from "../shared/dom.js";
import { bytes } from "../shared/format.js";
import { failure } from "../shared/widgets.js";

export function memoryForecast(entry) {
  const element = h("section", { "aria-label": "Memory", "aria-live": "polite" });
  async function ask(quiet) {
    fill(element, h("div.row", h("span.spinner"), "Reading its header to see whether it fits…"));
    try {
      fill(element, verdict(await get(`models/memory?${new URLSearchParams({ id: entry.id })}`, { quiet })));
    } catch (error) {
      const needsKey = quiet && [401, 403].includes(error.status); // asked for only on a click
      fill(element, needsKey ? h("button", { onclick: () => ask(false) }, "Check its memory") : failure(error, () => ask(false)));
    }
  }
  ask(true);
  return element;
}

function verdict({ fits, summary, download_bytes: size }) {
  const badge = fits !== null && h(`span.badge.${fits ? "good" : "bad"}`, fits ? "Fits" : "Does not fit");
  return h("p", badge, " ", h("b", "Memory: "), summary, size && ` The download is ${bytes(size)}.`);
}
