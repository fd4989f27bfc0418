// How far a job has got.

import { h } from "../shared/dom.js";

export class JobMeter {
  #bar = h("progress", { max: 100, "aria-label": "Progress" });
  #stage = h("span.stage");
  elements = [this.#bar, this.#stage];

  show(job) {
    const amount = [job.downloaded_size, job.file_size].filter(Boolean).join(" of ");
    this.#stage.textContent = [job.message, amount].filter(Boolean).join(" · ");
    if (job.progress) this.#bar.value = job.progress;
    else this.#bar.removeAttribute("value");
  }
}
