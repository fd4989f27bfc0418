// The requests in flight, each with a button that cancels it.

import { get, post } from "../shared/api.js";
import { fill, h, redraw } from "../shared/dom.js";
import { counted, duration, number } from "../shared/format.js";
import { failure } from "../shared/widgets.js";

const ROUTE = "v1/backend/requests";
const TONES = { queued: "warn", reading: "info", generating: "good" };

export class RequestsPanel {
  #rows = new Map(); // by id. A row stays while its request does, so that no click is lost.
  #isLocked = false; // the list needs an admin key, and polling must not ask for one
  #isAsking = false;
  #count = h("span.muted");
  #note = h("div");
  #list = h("ul.request-list");
  element = h("section.panel.requests", { "aria-label": "Requests" }, h("div.part-head", h("h2", "Requests"), this.#count), this.#note, this.#list);

  unlock() {
    this.#isLocked = false;
  }

  async refresh({ quiet = true } = {}) {
    if (this.#isAsking || (this.#isLocked && quiet)) return;
    this.#isAsking = true;
    try {
      this.#show((await get(ROUTE, { quiet })).requests);
      this.#isLocked = false;
    } catch (error) {
      this.#isLocked = ["invalid_api_key", "admin_key_needed"].includes(error.code);
      if (this.#isLocked) this.#show([]); // otherwise the page says that its figures are old
    }
    this.#isAsking = false;
    fill(this.#count, !this.#isLocked && (this.#rows.size ? `${number(this.#rows.size)} in flight` : "None in flight"));
    const ask = () => this.refresh({ quiet: false });
    redraw(this.#note, this.#isLocked, () => this.#isLocked && h("div.row", h("p.muted", "Only an admin may see them."), h("button", { onclick: ask }, "Show requests")));
  }

  #show(requests) {
    const ids = new Set(requests.map((request) => request.id));
    for (const [id, row] of this.#rows) {
      if (ids.has(id)) continue;
      row.element.remove();
      this.#rows.delete(id);
    }
    for (const request of requests) {
      if (!this.#rows.has(request.id)) {
        this.#rows.set(request.id, new RequestRow(request.id));
        this.#list.append(this.#rows.get(request.id).element);
      }
      this.#rows.get(request.id).update(request);
    }
  }
}

class RequestRow {
  #about = h("div");
  #state = h("div");
  #problem = h("div.wide");
  #button = h("button", { onclick: () => this.#cancel() }, "Cancel");

  constructor(id) {
    this.id = id;
    this.element = h("li.request", { "aria-label": `Request ${id}` }, this.#about, this.#state, this.#button, this.#problem);
  }

  update(request) {
    const { model, kind, key, state, prompt } = request;
    redraw(this.#about, [model, kind, key], () => [h("h3", model), h("ul.figures", h("li", h("code", this.id)), h("li", kind), key && h("li", key))]);
    const read = prompt && { "--share": prompt.read_tokens / prompt.tokens, "--colour": "var(--info)" };
    fill(
      this.#state,
      h("div.row", h(`span.badge.${TONES[state]}`, state), h("ul.figures", figures(request).map((text) => h("li", text)))),
      read && h("div.bar", { "aria-hidden": "true" }, h("span", read)),
    );
  }

  async #cancel() {
    this.#button.disabled = true;
    fill(this.#problem);
    try {
      await post("v1/backend/cancel", { id: this.id });
    } catch (error) {
      if (error.code !== "request_not_found") fill(this.#problem, failure(error));
    }
    this.#button.disabled = false; // its client may send the same id again at once
  }
}

function figures({ age_seconds: age, waiting_for: waitingFor, prompt, generated_tokens: generated }) {
  return [
    duration(age),
    waitingFor === "load" && "waiting for the load",
    prompt && `${number(prompt.read_tokens)} of ${counted(prompt.tokens, "token")}`,
    prompt?.tokens_per_second && `${number(prompt.tokens_per_second)} tokens/s`,
    generated && !prompt && counted(generated, "token"),
  ].filter(Boolean);
}
