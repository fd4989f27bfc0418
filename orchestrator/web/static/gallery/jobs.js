// Installs and removals. They run on the server, so a reload or another tab finds them again.

import { get, post } from "../shared/api.js";

const POLL_MS = 400;
const IDLE_POLL_MS = 4000; // for what another tab or the command line starts

export class Jobs {
  #latest = new Map(); // by what was asked for
  #running = new Map(); // by id
  #over = null; // the ids of those that have ended
  #timer = null;
  #numRefreshes = 0;
  unfinished = [];

  /** `onChange` learns whether a job has just ended. */
  constructor(onChange, isShown) {
    Object.assign(this, { onChange, isShown });
  }

  /** The newest job for this entry. A bare name means the first gallery's. */
  of(entry) {
    const subjects = [entry.id, entry.isFirstOfName && entry.name, entry.installed_as];
    const jobs = subjects.map((subject) => this.about(subject));
    return jobs.filter(Boolean).sort((a, b) => b.order - a.order)[0];
  }

  about(subject) {
    return this.#latest.get(subject);
  }

  running(id) {
    return this.#running.get(id);
  }

  install(entry, name) {
    return this.#submit("models/apply", { id: entry.id, name });
  }

  remove(entry) {
    return this.#submit(`models/delete/${encodeURIComponent(entry.id)}`);
  }

  resume(install) {
    return this.#submit(`models/unfinished/${encodeURIComponent(install.id)}/resume`);
  }

  discard(install) {
    return this.#submit(`models/unfinished/${encodeURIComponent(install.id)}/discard`);
  }

  async cancel(job) {
    await post(`models/jobs/${job.id}/cancel`);
    await this.refresh();
  }

  async refresh() {
    const number = ++this.#numRefreshes;
    const ask = (path) => get(path, { quiet: true }).catch(() => null); // the masthead says why
    const all = await ask("models/jobs");
    const unfinished = all && (await ask("models/unfinished"));
    if (number !== this.#numRefreshes) return; // a later one knows more
    if (unfinished) {
      const jobs = Object.entries(all).map(([id, job], order) => ({ ...job, id, order }));
      const running = new Map(jobs.filter((job) => !job.processed).map((job) => [job.id, job]));
      const over = jobs.filter((job) => job.processed).map((job) => job.id).join();
      const ended = (this.#over ?? over) !== over || unfinished.length < this.unfinished.length;
      this.#latest = new Map(jobs.filter((job) => !job.interrupted).map((job) => [job.gallery_element_name, job]));
      this.#running = running;
      this.#over = over;
      this.unfinished = unfinished;
      this.#pollLater(); // first, as reading the galleries again may be slow
      await this.onChange(ended);
    } else {
      this.#pollLater();
    }
  }

  #pollLater() {
    const isBusy = this.#running.size || this.unfinished.some((install) => install.state !== "stopped");
    const poll = () => (this.#running.size || this.isShown() ? this.refresh() : this.#pollLater());
    clearTimeout(this.#timer);
    this.#timer = setTimeout(poll, isBusy ? POLL_MS : IDLE_POLL_MS);
  }

  async #submit(path, body) {
    await post(path, body);
    this.#over ??= "";
    await this.refresh();
  }
}

export function servedName(entry) {
  return entry.installed_as ?? entry.name.replaceAll("/", "__");
}
