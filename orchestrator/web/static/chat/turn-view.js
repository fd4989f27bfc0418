// A question and its reply, on the page.

import { inspect } from "../inspect/dialog.js";
import { h, redraw } from "../shared/dom.js";
import { counted, number, seconds } from "../shared/format.js";
import { renderMarkdown } from "../shared/markdown.js";
import { tokensPerSecond } from "../shared/turn.js";
import { copyButton, failure, icon, warnings } from "../shared/widgets.js";

export class TurnView {
  #summary = h("summary");
  #thoughts = h("div.prose");
  #reasoning = h("details.reasoning", { hidden: true }, this.#summary, this.#thoughts);
  #content = h("div.prose.content");
  #footer = h("div.reply-foot");
  #drawnChars = 0;

  constructor(turn, retry) {
    Object.assign(this, { turn, retry });
    const reply = h("div.reply", this.#reasoning, this.#content, this.#footer);
    this.element = h("article.turn", h("p.question", turn.question), reply);
  }

  update(mayRetry) {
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
    redraw(this.#footer, [state, mayRetry, !this.#drawnChars], () => this.#foot(mayRetry));
  }

  #foot(mayRetry) {
    const { turn } = this;
    if (turn.state === "waiting") return working(`Waiting for ${turn.request.model}, which may have to load first…`);
    if (turn.state === "streaming") return working(this.#drawnChars ? "" : "Reading the prompt…");
    return [
      turn.error && failure({ message: turn.error }),
      warnings(turn.warnings),
      h(
        "div.row",
        turn.request.messages && h("button.inspect-button", { "data-key": "inspect", onclick: () => inspect(turn) }, icon("inspect"), "Inspect"),
        turn.content && copyButton("Copy", () => turn.content),
        mayRetry && h("button.quiet", { onclick: this.retry }, icon("retry"), "Retry"),
        turn.state === "stopped" && h("span.badge.warn", "Stopped"),
        turn.finishReason === "length" && h("span.badge.warn", "Cut off"),
        h("ul.figures", figures(turn).map((figure) => h("li", figure))),
      ),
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
    usage && `${number(usage.prompt_tokens_details.cached_tokens)} of ${counted(usage.prompt_tokens, "prompt token")} cached`,
  ].filter(Boolean);
}
