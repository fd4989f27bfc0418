// A question and its reply, on the page.

import { inspect } from "../inspect/dialog.js";
import { h, redraw } from "../shared/dom.js";
import { counted, number, seconds } from "../shared/format.js";
import { renderMarkdown } from "../shared/markdown.js";
import { tokensPerSecond } from "../shared/turn.js";
import { copyButton, failure, icon, warnings } from "../shared/widgets.js";
import { QuestionView } from "./question-view.js";

export class TurnView {
  #summary = h("summary");
  #thoughts = h("div.prose");
  #reasoning = h("details.reasoning", { hidden: true }, this.#summary, this.#thoughts);
  #content = h("div.prose.content");
  #footer = h("div.reply-foot");
  #drawnChars = 0;
  #question;
  #laterError = null; // of a try that was to replace this turn

  constructor(turn, { ask, leaveOut }) {
    const resend = (question) => ask({ question, pictures: turn.pictures, instead: turn });
    Object.assign(this, { turn, resend, leaveOut });
    this.#question = new QuestionView(turn, resend);
    const reply = h("div.reply", this.#reasoning, this.#content, this.#footer);
    this.element = h("article.turn", this.#question.element, reply);
  }

  /** A retry or an edit gave no answer. What was typed is offered again. */
  triedInVain(question, error) {
    this.#laterError = error;
    if (question !== this.turn.question) this.#question.edit(question);
    this.update({ idle: true, last: !this.element.nextSibling });
    (error ? this.#footer : this.element).scrollIntoView({ block: "nearest" });
  }

  update({ idle, last }) {
    const mayRetry = idle && last;
    this.#question.editable = idle;
    const { state, content, reasoning } = this.turn;
    this.element.dataset.state = state;
    if (this.#drawnChars !== content.length + reasoning.length) {
      this.#drawnChars = content.length + reasoning.length;
      this.#reasoning.hidden = !reasoning;
      renderMarkdown(this.#thoughts, reasoning);
      renderMarkdown(this.#content, content);
    }
    const label = state === "streaming" && !content ? "Reasoning…" : "Reasoning";
    redraw(this.#summary, label, () => label);
    redraw(this.#footer, [state, mayRetry, this.turn.leftOut, this.#laterError, !this.#drawnChars], () => this.#foot(mayRetry));
  }

  #foot(mayRetry) {
    const { turn } = this;
    if (turn.state === "waiting") return working(`Waiting for ${turn.request.model}, which may have to load first…`);
    if (turn.state === "streaming") return working(this.#drawnChars ? "" : "Reading the prompt…");
    return [
      turn.error && failure({ message: turn.error }),
      this.#laterError && failure({ message: `The new try failed, so this answer stays. ${this.#laterError}` }),
      warnings(turn.warnings),
      h(
        "div.row",
        turn.request.messages && h("button.inspect-button", { "data-key": "inspect", onclick: () => inspect(turn) }, icon("inspect"), "Inspect"),
        turn.content && copyButton("Copy", () => turn.content),
        mayRetry && h("button.quiet", { onclick: () => this.resend(turn.question) }, icon("retry"), "Retry"),
        turn.state === "stopped" && h("span.badge.warn", "Stopped"),
        turn.finishReason === "length" && h("span.badge.warn", "Cut off"),
        !turn.content && this.#inclusion(),
        h("ul.figures", figures(turn).map((figure) => h("li", figure))),
      ),
    ];
  }

  /** For a question that has no answer. */
  #inclusion() {
    const { leftOut } = this.turn;
    const onclick = () => this.leaveOut(this.turn, !leftOut);
    return [
      leftOut ? h("span.badge.warn", "Left out of later prompts") : h("span.badge", "Stays in later prompts"),
      h("button.quiet", { "data-key": "inclusion", onclick }, leftOut ? "Include" : "Leave out"),
    ];
  }
}

function working(text) {
  return h("p.working", h("span.spinner"), text);
}

function figures(turn) {
  const { usage } = turn;
  const speed = tokensPerSecond(turn);
  return [
    turn.request.model,
    speed && `${speed.toFixed(speed < 10 ? 1 : 0)} tokens/s`,
    turn.firstTokenMs && `first in ${seconds(turn.firstTokenMs)}`,
    usage?.prompt_tokens_details && `${number(usage.prompt_tokens_details.cached_tokens)} of ${counted(usage.prompt_tokens, "prompt token")} cached`,
  ].filter(Boolean);
}
