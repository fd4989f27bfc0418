// The installs that are running or have stopped, whoever started them and whatever the filters hide.

import { fill, h, redraw } from "../shared/dom.js";
import { bytes } from "../shared/format.js";
import { confirmed, failure } from "../shared/widgets.js";
import { Actions } from "./actions.js";
import { JobMeter } from "./meter.js";

export class UnfinishedList {
  #rows = new Map();
  #list = h("ul");
  element = h("section.unfinished", { "aria-label": "Unfinished installs", hidden: true }, h("h2", "Unfinished installs"), this.#list);

  constructor(jobs) {
    this.jobs = jobs;
  }

  update() {
    const installs = this.jobs.unfinished;
    // A queued install gets another id when it starts, and its row must keep the focus.
    const keyOf = (install) => (installs.find((other) => other.name === install.name) === install ? install.name : install.id);
    const rows = new Map(installs.map(keyOf).map((key) => [key, this.#rows.get(key) ?? new UnfinishedRow(this.jobs)]));
    for (const [key, row] of this.#rows) if (!rows.has(key)) row.element.remove();
    for (const [key, row] of rows) if (!this.#rows.has(key)) this.#list.append(row.element);
    this.#rows = rows;
    for (const install of installs) rows.get(keyOf(install)).update(install);
    this.element.hidden = !installs.length;
  }
}

class UnfinishedRow {
  #meter = new JobMeter();
  #amount = h("span.stage");
  #requests = new Actions(() => this.update(this.install));
  element = h("li");

  constructor(jobs) {
    this.jobs = jobs;
  }

  update(install) {
    this.install = install;
    const { name, source, state, resumable } = install;
    const job = this.jobs.running(install.job);
    const error = this.#requests.error ?? this.jobs.about(install.id)?.error ?? install.error;
    if (job) this.#meter.show(job);
    const amount = install.size_bytes ? `${bytes(install.size_bytes)} on disk` : "nothing downloaded";
    const next = state === "stopped" && !resumable && "resumes when its model is used";
    fill(this.#amount, [state, amount, next].filter(Boolean).join(" · "));
    this.element.ariaLabel = name;
    redraw(this.element, [source, state, job?.id, error], () => [
      h("div.what", h("b", name), source && source !== name && h("span.stage", source)),
      job ? h("div.job", this.#meter.elements) : h("div.job", this.#amount),
      h(
        "div.row",
        job && this.#requests.button("button", "Cancel", () => this.jobs.cancel(job)),
        state === "stopped" && resumable && this.#requests.button("button.primary", "Resume", () => this.jobs.resume(this.install)),
        this.#requests.button("button", "Discard", () => this.#discard(), "discard"),
      ),
      error && failure({ message: error }),
    ]);
  }

  async #discard() {
    const question = "This deletes what has been downloaded so far. A new install would start from the beginning.";
    if (await confirmed(`Discard ${this.install.name}?`, question, "Discard")) await this.jobs.discard(this.install);
  }
}
