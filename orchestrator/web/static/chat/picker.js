// The choice among the models that can chat.

import { get } from "../shared/api.js";
import { h, redraw } from "../shared/dom.js";
import { forThisBrowser } from "../shared/storage.js";

export class ModelPicker {
  /** Null until the server has answered. */
  cards = null;
  element = h("select", { "aria-label": "Model", hidden: true, onchange: () => this.choose(this.name) });
  #wanted = forThisBrowser.get("model");

  constructor(changed, say) {
    Object.assign(this, { changed, say });
  }

  get name() {
    return this.element.value;
  }

  get sees() {
    return this.cards?.find((card) => card.id === this.name)?.input_modalities?.includes("image") ?? false;
  }

  /** Nothing changes if there is no such model. */
  choose(name) {
    if (!this.cards?.some((card) => card.id === name)) return;
    this.#wanted = name;
    forThisBrowser.set("model", name);
    this.#draw();
  }

  async refresh(options) {
    this.cards = (await get("v1/models?polled", options)).data;
    const before = this.name;
    this.#draw();
    if (before && this.name && before !== this.name) this.say(`${before} is gone, so ${this.name} will answer.`);
  }

  #draw() {
    // The server cannot tell what a model does if it is broken, not downloaded yet, or just edited.
    const chats = (card) => card.capabilities?.includes("chat") ?? [this.#wanted, this.name].includes(card.id);
    const names = this.cards.filter(chats).map((card) => card.id);
    const chosen = [this.#wanted, this.name, ...names].find((name) => names.includes(name));
    redraw(this.element, names, () => names.map((name) => h("option", { value: name }, name)));
    if (chosen && chosen !== this.name) this.element.value = chosen;
    this.#wanted = chosen ?? this.#wanted;
    this.element.hidden = !names.length;
    this.changed();
  }
}
