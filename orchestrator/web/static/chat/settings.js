// The system prompt and the sampling settings. An empty field leaves the choice to the model's YAML.

import { h } from "../shared/dom.js";
import { forThisBrowser } from "../shared/storage.js";

const NUMBERS = [
  ["temperature", "Temperature", { min: 0, max: 100, step: "any" }],
  ["max_tokens", "Max tokens", { min: 1, step: 1 }],
  ["top_p", "Top p", { min: 0, max: 1, step: "any" }],
  ["top_k", "Top k", { min: 0, step: 1 }],
  ["min_p", "Min p", { min: 0, max: 1, step: "any" }],
  ["repeat_penalty", "Repeat penalty", { min: 0, max: 100, step: "any" }],
  ["seed", "Seed", { min: 0, step: 1 }],
];

export function chatSettings() {
  const save = () => forThisBrowser.set("settings", Object.fromEntries(new FormData(element)));
  const element = h(
    "form.settings",
    { hidden: true, id: "settings", "aria-label": "Settings", oninput: save, onreset: () => forThisBrowser.set("settings", {}) },
    h("label.field.wide", "System prompt", h("textarea", { name: "system", rows: 3, placeholder: "The model's own, if it has one" })),
    NUMBERS.map(([name, label, limits]) => h("label.field", label, h("input", { type: "number", name, placeholder: "Default", ...limits }))),
    h("button", { type: "reset" }, "Reset"),
  );
  const saved = forThisBrowser.get("settings") ?? {};
  for (const field of element.elements) if (field.name) field.value = saved[field.name] ?? "";

  return {
    element,
    system: () => element.elements.system.value,
    sampling() {
      const fields = NUMBERS.map(([name]) => element.elements[name]).filter((field) => field.value);
      return Object.fromEntries(fields.map((field) => [field.name, exactValue(field)]));
    },
  };
}

/** A seed may have more digits than a number holds, and the server takes those as text. */
function exactValue({ value, valueAsNumber }) {
  return /^\d+$/.test(value) && !Number.isSafeInteger(valueAsNumber) ? value : valueAsNumber;
}
