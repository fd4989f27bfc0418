// Installs and removals. They run on the server, so a reload or another tab finds them again.

import { get, post } from "../shared/api.js";

const POLL_MS = 400;

export class Jobs {
  #latest = new Map(); // by what was asked for
  #running = new Set();
  #timer = null;

  /** `onChange` learns whether a job has just ended. */
  constructor(onChange) {
    this.onChange = onChange;
  }

  /** The newest job for this entry. */
  of(entry) {
    const jobs = [entry.id, entry.name, servedName(entry)].map((subject) => this.#latest.get(subject));
    return jobs.filter(Boolean).sort((a, b) => b.order - a.order)[0];
  }

  install(entry) {
    return this.#submit("models/apply", { id: entry.id });
  }

  remove(entry) {
    return this.#submit(`models/delete/${encodeURIComponent(servedName(entry))}`);
  }

  async cancel(job) {
    await post(`models/jobs/${job.id}/cancel`);
    await this.refresh();
  }

  async refresh() {
    const all = await get("models/jobs", { quiet: true }).catch(() => null); // the masthead says why
    if (all) {
      const jobs = Object.entries(all).map(([id, job], order) => ({ ...job, id, order }));
      const running = new Set(jobs.filter((job) => !job.processed).map((job) => job.id));
      const ended = [...this.#running].some((id) => !running.has(id));
      this.#latest = new Map(jobs.map((job) => [job.gallery_element_name, job]));
      this.#running = running;
      await this.onChange(ended);
    }
    clearTimeout(this.#timer);
    if (this.#running.size) this.#timer = setTimeout(() => this.refresh(), POLL_MS);
  }

  async #submit(path, body) {
    this.#running.add((await post(path, body)).uuid);
    await this.refresh();
  }
}

export function servedName(entry) {
  return entry.name.replaceAll("/", "__");
}
