// A question on the page, which can be edited and sent again.

import { fill, h } from "../shared/dom.js";
import { iconButton } from "../shared/widgets.js";
import { onEnter } from "./composer.js";
import { thumbnail } from "./pictures.js";

export class QuestionView {
  #words = h("div.words");
  #editButton = iconButton("edit", "Edit", () => this.edit(this.turn.question));

  /** `resend` says whether it took the new text. */
  constructor(turn, resend) {
    Object.assign(this, { turn, resend });
    this.element = h("div.asked", h("div.pictures", turn.pictures?.map(thumbnail)), this.#words);
    this.#show();
  }

  set editable(may) {
    this.#editButton.disabled = !may;
  }

  edit(text) {
    const cancel = () => {
      this.#show();
      this.#editButton.focus();
    };
    const submit = () => (field.value.trim() || this.turn.pictures?.length) && this.resend(field.value);
    const field = h("textarea", { "aria-label": "Question", onkeydown: onEnter(submit) }, text);
    function onkeydown(event) {
      if (event.key !== "Escape") return;
      event.preventDefault();
      cancel();
    }
    const buttons = h("div.row.end", h("button", { onclick: cancel }, "Cancel"), h("button.primary", { onclick: submit }, "Resend"));
    fill(this.#words, h("div.editor", { onkeydown }, field, buttons));
    field.focus();
    field.setSelectionRange(text.length, text.length);
  }

  #show() {
    fill(this.#words, this.#editButton, this.turn.question && h("p.question", this.turn.question));
  }
}
