// Asks what is loaded once a second while the tab is in view, and keeps the last two minutes.

import { get } from "./api.js";

export const HISTORY_MS = 120_000;
const POLL_MS = 1000;

class Monitor {
  report = null;
  error = null;
  /** Of `{ time, speed, queued, speeds }`. `speeds` has each worker's, by `workerKey`. */
  samples = [];
  #listeners = [];
  #last = null;

  listen(listener) {
    this.#listeners.push(listener);
  }

  async start() {
    for (;;) {
      if (!document.hidden) await this.#poll();
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }

  async #poll() {
    try {
      this.report = await get("v1/backend/ps", { quiet: true });
      this.error = null;
      this.#addSample(performance.now());
    } catch (error) {
      this.error = error;
    }
    for (const listener of this.#listeners) listener();
  }

  #addSample(time) {
    const counts = new Map(this.report.workers.map((worker) => [workerKey(worker), worker.generated_tokens]));
    const last = this.#last;
    this.#last = { time, counts };
    if (!last) return;
    const perSecond = (key, count) => (Math.max(0, count - (last.counts.get(key) ?? 0)) * 1000) / (time - last.time);
    const speeds = new Map([...counts].map(([key, count]) => [key, perSecond(key, count)]));
    const speed = [...speeds.values()].reduce((sum, one) => sum + one, 0);
    const queued = this.report.models.reduce((sum, model) => sum + model.queued, 0);
    this.samples = [...this.samples.filter((sample) => sample.time > time - HISTORY_MS), { time, speed, queued, speeds }];
  }
}

export function workerKey(worker) {
  return `${worker.node} ${worker.pid} ${worker.name}`;
}

export const monitor = new Monitor();
