// The models page: what the server has, and what it is doing.

import { get } from "../shared/api.js";
import { fill, h, redraw } from "../shared/dom.js";
import { bytes, counted } from "../shared/format.js";
import { monitor } from "../shared/monitor.js";
import { empty, failure, loading, stackedBar } from "../shared/widgets.js";
import { chart } from "./chart.js";
import { RequestsPanel } from "./requests.js";
import { ModelRow } from "./row.js";

const NUM_COLOURS = 5;
const SEARCH_FROM = 10;
const RELIST_MS = 2000;

export function modelsPage() {
  let rows = null; // by name
  let listedAt = 0; // Infinity while it is being asked for
  const count = h("p.muted");
  const trouble = h("div");
  const gauges = h("div.gauges");
  const requests = new RequestsPanel();
  const problems = h("div.stack");
  const search = h("input", { type: "search", placeholder: "Find a model", "aria-label": "Find a model", hidden: true, oninput: update });
  const list = h("div", loading("Reading the models folder…"));
  const element = h("section.page.stack", h("div.page-head", h("h1", "Models"), count), trouble, gauges, requests.element, problems, search, list);

  async function open() {
    await relist().catch((error) => redraw(list, error.message, () => failure(error, open)));
    requests.unlock(); // a key may have been given since
  }

  async function relist(options) {
    listedAt = Infinity;
    const installs = get("models/installed", { quiet: true }).catch(() => []); // the gallery may be off
    const asked = Promise.all([get("v1/models?polled", options), get("v1/backend/problems", options), installs]);
    const [models, faults, installed] = await asked.finally(() => (listedAt = performance.now()));
    const loaded = (card) => monitor.report?.workers.some((worker) => worker.name === card.id) ?? false;
    const isSame = options && models.data.length === rows?.size && models.data.every((card) => rows.has(card.id));
    const places = [...(rows?.keys() ?? [])]; // a row does not move from under the pointer
    models.data.sort((a, b) => (isSame ? places.indexOf(a.id) - places.indexOf(b.id) : loaded(b) - loaded(a)));
    const rowFor = (card) => (rows?.get(card.id) ?? new ModelRow()).describe(card, installed.includes(card.id)); // it may be loading
    rows = new Map(models.data.map((card) => [card.id, rowFor(card)]));
    redraw(problems, faults, () => faults.map((fault) => h("div.notice.error", h("p", fault))));
    redraw(list, [...rows.keys()], () => (rows.size ? h("ul.model-list", [...rows.values()].map((row) => row.element)) : noModels()));
    search.hidden = rows.size < SEARCH_FROM && !search.value;
    update();
  }

  function update() {
    const { report, samples, error } = monitor;
    redraw(trouble, error?.message, () => error && failure({ message: `${error.message} These figures are old.` }));
    if (element.hidden || !report) return;
    requests.refresh();
    if (performance.now() - listedAt > RELIST_MS) relist({ quiet: true }).catch(() => {}); // the monitor says why
    const over = (figure) => samples.map((sample) => [sample.time, sample[figure]]);
    fill(gauges, memory(report), chart("Tokens a second", over("speed"), "series-1"), chart("Queue", over("queued"), "series-3"));
    const workers = Map.groupBy(report.workers, (worker) => worker.name);
    fill(count, rows && `${counted(rows.size, "model")}, ${workers.size} loaded`);
    for (const [name, row] of rows ?? []) {
      row.element.hidden = !name.toLowerCase().includes(search.value.toLowerCase());
      row.update(workers.get(row.card.alias_of ?? name) ?? [], samples.at(-1)?.speeds);
    }
  }

  monitor.listen(update);
  return { element, open };
}

function memory({ workers, memory: { total_bytes: total, available_bytes: available } }) {
  const local = workers.filter((worker) => !worker.node);
  const parts = local.map((worker, n) => ({ label: worker.name, value: worker.resident_bytes, colour: `series-${(n % NUM_COLOURS) + 1}` }));
  const ours = local.reduce((sum, worker) => sum + worker.resident_bytes - worker.mapped_bytes, 0);
  parts.push({ label: "other programs", value: total - available - ours, colour: "faint" });
  const head = h("div.part-head", h("h2", "Memory"), h("span.muted", `${bytes(total)} on this machine`));
  return h("section.panel.memory", { "aria-label": "Memory" }, head, stackedBar(parts, total, bytes, "free"));
}

function noModels() {
  return empty("No models yet", "Install one, or put a GGUF file in the models folder.", h("a.button.primary", { href: "#/gallery" }, "Open the gallery"));
}
