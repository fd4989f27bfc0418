// The turns on the page, and the reader's place among them.

import { h } from "../shared/dom.js";
import { forThisTab } from "../shared/storage.js";
import { TurnView } from "./turn-view.js";

const END_WITHIN_PX = 60;

export class Thread {
  #turns = h("div.thread");
  #views = new Map();
  #id = null;
  #top = null; // where the reader is, or null to follow the end
  #lastTop = 0;

  constructor(opening, actions) {
    this.actions = actions;
    this.element = h("div.scroller", { onscroll: () => this.#notePlace() }, opening, this.#turns);
    // A formula, a picture, the keyboard of a phone or a visit to another page all change a size.
    const observer = new ResizeObserver(() => this.#returnToPlace());
    for (const element of [this.element, this.#turns]) observer.observe(element);
  }

  update(conversation) {
    const turns = conversation.shown;
    const views = new Map(turns.map((turn) => [turn, this.#views.get(turn) ?? new TurnView(turn, this.actions)]));
    for (const [turn, view] of this.#views) if (!views.has(turn)) view.element.remove();
    this.#views = views;
    [...views.values()].forEach((view, index) => {
      if (this.#turns.children[index] !== view.element) this.#turns.insertBefore(view.element, this.#turns.children[index] ?? null);
      view.update({ idle: !conversation.running, last: index === turns.length - 1 });
    });
    if (this.#id === conversation.id) return;
    this.#id = conversation.id;
    this.#top = forThisTab.get(`place:${this.#id}`);
    this.#returnToPlace();
  }

  viewOf(turn) {
    return this.#views.get(turn);
  }

  followEnd() {
    this.#keepPlace(null);
    this.#returnToPlace();
  }

  #notePlace() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    if (!clientHeight || scrollTop === this.#lastTop) return;
    const slack = scrollTop > this.#lastTop ? END_WITHIN_PX : 2; // the least step back lets go of the end
    this.#lastTop = scrollTop;
    this.#keepPlace(scrollHeight - scrollTop - clientHeight < slack ? null : scrollTop);
  }

  #keepPlace(top) {
    this.#top = top;
    forThisTab.set(`place:${this.#id}`, top);
  }

  #returnToPlace() {
    if (!this.element.clientHeight) return;
    const top = this.#top ?? (this.#views.size ? this.element.scrollHeight : 0);
    if (this.element.scrollTop !== top) this.element.scrollTop = top;
    this.#lastTop = this.element.scrollTop;
  }
}
