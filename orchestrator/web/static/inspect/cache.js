// The cache's account of one turn: what was reused, and why the rest was not.

import { h } from "../shared/dom.js";
import { counted, number, seconds } from "../shared/format.js";
import { part } from "./parts.js";
import { visible } from "./tokens.js";

const MISSES = {
  evicted: "had been read before, but gave way to others or went with a worker.",
  no_checkpoint: "were in the cache, but the model had no checkpoint after them.",
};

export function cacheAccount({ cache }) {
  if (!cache) return null;
  const { memory_tokens: memory, disk_tokens: disk, read_tokens: read, missed_tokens: missed, difference } = cache;
  const fromDisk = disk ? `, ${number(disk)} of them from disk` : "";
  const sum = `It reused ${number(memory + disk)} of ${counted(memory + disk + read, "token")}${fromDisk}, and read ${number(read)} in ${seconds(cache.read_ms)}.`;
  const misses = Object.entries(MISSES).map(([cause, why]) => missed[cause] > 0 && h("p", `${counted(missed[cause], "token")} ${why}`));
  return part("The cache", null, h("p", sum), misses, difference && firstDifference(difference));
}

function firstDifference({ token, place, was, now }) {
  const row = (label, text) => h("tr", h("th", { scope: "row" }, label), h("td.excerpt", h("code", visible(text))));
  return [
    h("p", `It first differs from an earlier prompt at token ${number(token + 1)}, in ${where(place)}.`),
    h("table.sourced", h("tbody", row("was", was), row("now", now))),
  ];
}

function where({ message, role, position, tool }) {
  if (tool) return `the definition of the tool ${tool}`;
  if (message === null) return "the template's own text";
  return `message ${message + 1} (${role})${position === null ? "" : `, after ${counted(position, "character")}`}`;
}
