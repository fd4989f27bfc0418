// One model of the folder, with its workers.

import { get, post } from "../shared/api.js";
import { fill, h, redraw } from "../shared/dom.js";
import { bytes, number } from "../shared/format.js";
import { workerKey } from "../shared/monitor.js";
import { confirmed, failure } from "../shared/widgets.js";
import { showConfig } from "./config.js";

const TONES = { ready: "good", fetching: "info", loading: "info", waiting: "warn", stopping: "warn" };
const JOB_POLL_MS = 300;

export class ModelRow {
  #figures = h("div.workers");
  #actions = h("div.row");
  #problem = h("div.wide");
  #asked = null; // "load" or "shutdown", until the server has answered
  #name = h("div");
  element = h("li.model", this.#name, this.#figures, this.#actions, this.#problem);

  describe(card, isRemovable) {
    Object.assign(this, { card, isRemovable });
    const about = [
      card.alias_of && `another name for ${card.alias_of}`,
      card.capabilities?.filter((name) => !["completion", "tokenize", "structured_output"].includes(name)).join(", "),
      card.context_length && `${number(card.context_length)} tokens of context`,
    ];
    redraw(this.#name, about, () => [h("h3", card.id), h("p.muted", about.filter(Boolean).join(" · "))]);
    this.element.ariaLabel = card.id;
    return this;
  }

  update(workers, speeds) {
    this.workers = workers;
    const lines = workers.map((worker) => [worker.state, figures(worker, speeds?.get(workerKey(worker)))]);
    const needs = this.card.memory_bytes ? [`needs about ${bytes(this.card.memory_bytes)}`] : [];
    redraw(this.#figures, lines, () =>
      (lines.length ? lines : [["not loaded", needs]]).map(([state, texts]) =>
        h("div.row", h(`span.badge.${TONES[state] ?? "plain"}`, state), h("ul.figures", texts.map((text) => h("li", text)))),
      ),
    );
    this.#drawActions();
  }

  #drawActions() {
    const route = this.#asked ?? (this.workers.length ? "shutdown" : "load");
    const label = { load: ["Load", "Loading…"], shutdown: ["Unload", "Unloading…"] }[route][this.#asked ? 1 : 0];
    const href = `#/chat?${new URLSearchParams({ model: this.card.id })}`;
    const isHeldUp = this.#asked === "shutdown" && this.workers.some((worker) => worker.running || worker.waiting);
    redraw(this.#actions, [label, isHeldUp, this.card.capabilities, this.isRemovable], () => [
      !isHeldUp && this.card.capabilities?.includes("chat") && h("a.button.quiet", { href, "data-key": "chat" }, "Chat"),
      !isHeldUp && h("button.quiet", { "data-key": "config", onclick: () => showConfig(this.card.id) }, "YAML and doctor"),
      !isHeldUp && this.isRemovable && h("button.quiet", { "data-key": "remove", onclick: () => this.#remove() }, "Remove"),
      isHeldUp && h("button.danger", { "data-key": "stop", onclick: () => this.#send("shutdown", { force: true }) }, "Stop now"),
      h("button.steady", { "data-key": "load", "aria-disabled": String(Boolean(this.#asked)), onclick: () => this.#ask(route) }, label),
    ]);
  }

  async #ask(route) {
    if (this.#asked) return;
    this.#asked = route;
    fill(this.#problem);
    this.#drawActions();
    await this.#send(route);
    this.#asked = null; // the next report draws what came of it
  }

  async #remove() {
    const name = this.card.id;
    if (!(await confirmed(`Remove ${name}?`, "This deletes its YAML, and the files that no other model uses.", "Remove"))) return;
    fill(this.#problem);
    await removed(name).catch((error) => fill(this.#problem, failure(error))); // the next listing takes the row away
  }

  #send(route, more) {
    return post(`v1/backend/${route}`, { model: this.card.id, ...more }).catch((error) => fill(this.#problem, failure(error)));
  }
}

async function removed(name) {
  const { uuid } = await post(`models/delete/${encodeURIComponent(name)}`);
  for (;;) {
    const job = await get(`models/jobs/${uuid}`);
    if (job.error) throw new Error(job.error);
    if (job.processed) return;
    await new Promise((resolve) => setTimeout(resolve, JOB_POLL_MS));
  }
}

function figures(worker, speed) {
  return [
    worker.node && `on ${worker.node}`,
    worker.backend,
    worker.pinned && "pinned",
    worker.fetch_total_bytes && `${bytes(worker.fetched_bytes)} of ${bytes(worker.fetch_total_bytes)}`,
    worker.resident_bytes && bytes(worker.resident_bytes),
    worker.gpu_bytes && `${bytes(worker.gpu_bytes)} on the GPU`,
    worker.gpu_bytes && worker.placement,
    worker.running && `${worker.running} running`,
    worker.waiting && `${worker.waiting} waiting`,
    speed && `${number(speed)} tokens/s`,
  ].filter(Boolean);
}
