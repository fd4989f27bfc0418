// The choice among the models that can chat.

import { get } from "../shared/api.js";
import { h, redraw } from "../shared/dom.js";
import { forThisBrowser } from "../shared/storage.js";

export class ModelPicker {
  /** Null until the server has answered. */
  cards = null;
  element = h("select", { "aria-label": "Model", hidden: true, onchange: () => this.choose(this.name) });

  constructor(changed, say) {
    Object.assign(this, { changed, say });
  }

  get name() {
    return this.element.value;
  }

  get sees() {
    return this.#card(this.name)?.input_modalities?.includes("image") ?? false;
  }

  /** Nothing changes if there is no such model. */
  choose(name) {
    if (!this.#card(name)) return;
    this.element.value = name;
    forThisBrowser.set("model", name);
    this.changed();
  }

  async refresh(options) {
    const { data } = await get("v1/models", options);
    const before = this.name;
    this.cards = data.filter((card) => card.capabilities?.includes("chat") ?? true);
    const names = this.cards.map((card) => card.id);
    const wanted = [before, forThisBrowser.get("model")].find((name) => names.includes(name));
    redraw(this.element, names, () => names.map((name) => h("option", { value: name, selected: name === wanted }, name)));
    this.element.hidden = !names.length;
    if (before && this.name && before !== this.name) this.say(`${before} is gone, so ${this.name} will answer.`);
    this.changed();
  }

  #card(name) {
    return this.cards?.find((card) => card.id === name);
  }
}
