// A model's YAML, with each of the doctor's findings under the line that it is about.

import { get, post } from "../shared/api.js";
import { fill, h } from "../shared/dom.js";
import { counted } from "../shared/format.js";
import { copyButton, failure, loading, openDialog } from "../shared/widgets.js";

export function showConfig(model) {
  const status = h("div.row.checkup", { role: "status" });
  const listing = h("div.stack", loading("Reading its YAML…"));
  const test = h("button", { onclick: () => examine(true) }, "Load it and check its answers");
  let isBusy = false;

  async function examine(load) {
    if (isBusy) return;
    isBusy = true;
    test.ariaDisabled = "true";
    try {
      const config = await get(`v1/backend/config?${new URLSearchParams({ model })}`);
      fill(listing, annotated(config, []));
      fill(status, h("span.spinner"), load ? "Loading it, and asking it a question…" : "Checking its files…");
      const report = await post("v1/backend/doctor", { model, load });
      fill(listing, annotated(config, report.findings));
      fill(status, summary(report, load));
    } catch (error) {
      fill(status);
      fill(listing, failure(error, () => examine(load)));
    }
    isBusy = false;
    test.ariaDisabled = "false";
  }

  openDialog("medium", model, h("div.stack", h("div.row", status, h("span.pushed"), test), listing));
  examine(false);
}

function summary({ findings, models }, loaded) {
  const count = (severity) => findings.filter((finding) => finding.severity === severity).length;
  const unchecked = models[0]?.unchecked;
  return [
    count("error") > 0 && h("span.badge.bad", counted(count("error"), "error")),
    count("warning") > 0 && h("span.badge.warn", counted(count("warning"), "warning")),
    !findings.length && h("span.badge.good", loaded && !unchecked ? "It answers cleanly" : "Its files are in order"),
    unchecked && h("span.muted", `Not checked: ${unchecked}.`),
  ];
}

function annotated({ file, text }, findings) {
  const lines = text.trimEnd().split("\n");
  const byLine = Map.groupBy(findings, (found) => (found.file === file && found.line <= lines.length ? found.line : null));
  const elsewhere = (byLine.get(null) ?? []).map((found) => note(found, ` (${[found.file, found.line].filter(Boolean).join(":")})`));
  if (!file) return [elsewhere, h("p.muted", "This model has no YAML, so it runs with the defaults.")];
  const rows = lines.map((line, index) => {
    const own = byLine.get(index + 1) ?? [];
    return h(own.length ? "li.flagged" : "li", h("code", line), own.map((found) => note(found)));
  });
  const caption = h("figcaption", h("span", file), copyButton("Copy", () => text));
  return [elsewhere, h("figure.code", caption, h("ol.yaml", rows))];
}

function note(finding, where) {
  return h(`div.notice.${finding.severity}`, h("p", h("code", finding.code), " ", finding.message, where));
}
