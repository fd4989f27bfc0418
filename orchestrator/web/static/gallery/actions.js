// The buttons of a card or a row. They ask the server one thing at a time, and keep its refusal.

import { h } from "../shared/dom.js";

export class Actions {
  error = null;
  #isAsking = false;
  #onDone;

  constructor(onDone) {
    this.#onDone = onDone;
  }

  button(selector, label, work, key = "action") {
    const onclick = async () => {
      if (this.#isAsking) return;
      this.#isAsking = true;
      this.error = await work().then(() => null, (error) => error.message);
      this.#isAsking = false;
      this.#onDone();
    };
    return h(selector, { onclick, "data-key": key }, label);
  }
}
