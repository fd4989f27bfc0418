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

export function modelsPage() {
  let rows = null; // by name
  const count = h("p.muted");
  const trouble = h("div");
  const gauges = h("div.gauges");
  const requests = new RequestsPanel();
  const problems = h("div.stack");
  const search = h("input", { type: "search", placeholder: "Find a model", "aria-label": "Find a model", hidden: true, oninput: update });
  const list = h("div", loading("Reading the models folder…"));
  const element = h("section.page.stack", h("div.page-head", h("h1", "Models"), count), trouble, gauges, requests.element, problems, search, list);

  async function open() {
    try {
      const [models, faults] = await Promise.all([get("v1/models"), get("v1/backend/problems")]);
      const loaded = (card) => monitor.report?.workers.some((worker) => worker.name === card.id) ?? false;
      const rowFor = (card) => (rows?.get(card.id) ?? new ModelRow()).describe(card); // it may be loading
      rows = new Map(models.data.sort((a, b) => loaded(b) - loaded(a)).map((card) => [card.id, rowFor(card)]));
      fill(problems, faults.map((fault) => h("div.notice.error", h("p", fault))));
      fill(list, rows.size ? h("ul.model-list", [...rows.values()].map((row) => row.element)) : noModels());
      search.hidden = rows.size < SEARCH_FROM && !search.value;
      requests.unlock(); // a key may have been given since
      update();
    } catch (error) {
      fill(list, failure(error, open));
    }
  }

  function update() {
    const { report, samples, error } = monitor;
    redraw(trouble, error?.message, () => error && failure({ message: `${error.message} These figures are old.` }));
    if (element.hidden || !report) return;
    requests.refresh();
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
