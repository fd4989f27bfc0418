// One model of the gallery, with what can be done about it now.

import { h, redraw } from "../shared/dom.js";
import { bytes } from "../shared/format.js";
import { isWebAddress, renderMarkdown } from "../shared/markdown.js";
import { memoryForecast } from "./memory.js";
import { confirmed, failure, openDialog } from "../shared/widgets.js";
import { servedName } from "./jobs.js";
import { Actions } from "./actions.js";
import { JobMeter } from "./meter.js";
import { askForName } from "./naming.js";

export class EntryCard {
  #actions = h("div.card-actions");
  #meter = new JobMeter();
  #requests = new Actions(() => this.update());

  constructor(entry, jobs, canChat) {
    Object.assign(this, { entry, jobs, canChat });
    this.element = h(
      "article.card",
      { tabindex: -1, "aria-label": entry.name },
      h("h3", h("button.link", { onclick: () => showDetails(entry) }, entry.name)),
      h("p.summary", entry.summary || "No description."),
      facts(entry),
      this.#actions,
    );
  }

  update() {
    const job = this.jobs.of(this.entry);
    const running = job && !job.processed ? job : null;
    const error = this.#requests.error ?? job?.error;
    if (running) this.#meter.show(running);
    redraw(this.#actions, [running?.id, error, this.entry.installed_as], () => [
      error && failure({ message: error }),
      running ? this.#progress(running) : this.#buttons(),
    ]);
  }

  #progress(job) {
    const cancel = !job.deletion && this.#requests.button("button", "Cancel", () => this.jobs.cancel(job));
    const holdsFocus = cancel ? {} : { tabindex: -1, "data-key": "action" };
    return h("div.row", h("div.job", holdsFocus, this.#meter.elements), cancel);
  }

  #buttons() {
    const { entry } = this;
    if (!entry.installed) {
      return h("div.row", this.#requests.button(entry.needs ? "button" : "button.primary", "Install", () => this.#install()));
    }
    const href = `#/chat?${new URLSearchParams({ model: servedName(entry) })}`;
    const question = "This deletes its YAML, and the files that no other model uses.";
    const remove = async () => (await confirmed(`Remove ${servedName(entry)}?`, question, "Remove")) && this.jobs.remove(entry);
    return h(
      "div.row",
      this.canChat && h("a.button.primary", { href, "data-key": "action" }, "Chat"),
      this.#requests.button("button", "Remove", remove),
      h("span.badge.good.pushed", "Installed"),
    );
  }

  async #install() {
    const { entry, jobs } = this;
    if (!entry.isNameTaken) return jobs.install(entry);
    const name = await askForName(servedName(entry), `${servedName(entry)}-${entry.gallery.name}`);
    if (name) await jobs.install(entry, name);
  }
}

function facts(entry) {
  return h(
    "div.facts",
    entry.hasNamesake && h("span.badge.info", `From ${entry.gallery.name}`),
    h("span.badge", entry.size_bytes ? bytes(entry.size_bytes) : "Size unknown"),
    h("span.badge", { title: entry.license }, entry.license || "No licence given"),
    entry.fits === true && !entry.needs && h("span.badge.good", "Fits this machine"),
    entry.fits === false && h("span.badge.bad", "Too large for this machine"),
    entry.needs && h("span.badge.warn", `Needs ${entry.needs}`),
  );
}

function showDetails(entry) {
  const description = h("div.prose");
  renderMarkdown(description, entry.description);
  const link = (url) => (isWebAddress(url) ? h("a", { href: url, target: "_blank", rel: "noreferrer" }, url) : url);
  const rows = [
    ["Gallery", entry.gallery.name],
    ["Tags", entry.tags.join(", ")],
    ["Links", entry.urls.map((url) => h("div", link(url)))],
    ["Command", [h("code", `podium models install ${quoted(entry.id)}`)]],
  ];
  const list = h("dl.pairs", rows.filter(([, value]) => value.length).map(([name, value]) => [h("dt", name), h("dd", value)]));
  openDialog("medium", entry.name, h("div.stack", facts(entry), !entry.installed && !entry.needs && memoryForecast(entry), description, list));
}

/** People paste that line into a shell. */
function quoted(word) {
  return /^[\w@][\w@./:+-]*$/.test(word) ? word : `-- '${word.replaceAll("'", "'\\''")}'`;
}
