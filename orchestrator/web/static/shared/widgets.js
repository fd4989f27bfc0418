// The small parts that every page shares.

import { fill, h, svg } from "./dom.js";

const ICONS = {
  close: "M6 6l12 12M18 6L6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  edit: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  inspect: "M10.5 4a6.5 6.5 0 100 13 6.5 6.5 0 000-13zM15.5 15.5L21 21",
  menu: "M4 6h16M4 12h16M4 18h16",
  picture: "M4 5h16v14H4zM4 16l5-5 5 5 2-2 4 4M15.5 9h.01",
  plus: "M12 5v14M5 12h14",
  retry: "M20 12a8 8 0 11-2.6-5.9M20 4v5h-5",
  send: "M12 20V5M5 11l7-7 7 7",
  settings: "M4 7h9M19 7h1M4 17h1M11 17h9M16 4.5v5M8 14.5v5",
  stop: "M7 7h10v10H7z",
  theme: "M20 14.5A8.5 8.5 0 019.5 4 8.5 8.5 0 1020 14.5z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
};

export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
}

export function iconButton(name, label, onclick) {
  return h("button.quiet", { type: "button", "aria-label": label, title: label, onclick }, icon(name));
}

export function loading(what) {
  return h("div.state", { role: "status" }, h("span.spinner"), h("p", what));
}

export function empty(title, text, ...actions) {
  return h("div.state", h("h2", title), h("p", text), h("div.row", actions));
}

export function failure(error, tryAgain) {
  const again = tryAgain && h("button", { onclick: tryAgain }, "Try again");
  return h("div.notice.error", { role: "alert" }, h("p", error.message), again);
}

export function warnings(list) {
  return list.map(({ code, message }) => h("div.notice.warning", h("p", h("code", code), " ", message)));
}

/** `parts` have a `value`, a `label` and a `colour`, and the rest of `total` stays empty. */
export function stackedBar(parts, total, show, rest) {
  const shown = parts.filter((part) => part.value > 0);
  const left = Math.max(0, total - shown.reduce((sum, part) => sum + part.value, 0));
  const paint = (part) => ({ "--colour": `var(--${part.colour})`, "--share": part.value / total });
  return [
    h("div.bar", { "aria-hidden": "true" }, shown.map((part) => h("span", paint(part)))),
    h(
      "ul.legend",
      [...shown, { value: left, label: rest, colour: "sunken" }].map((part) =>
        h("li", paint(part), h("b", show(part.value)), " ", part.label),
      ),
    ),
  ];
}

/** Browsers offer the clipboard only on HTTPS and on localhost. */
export function copyButton(label, getText) {
  if (!navigator.clipboard) return null;
  const words = h("span", label);
  async function copy() {
    fill(words, await navigator.clipboard.writeText(getText()).then(() => "Copied", () => "Not allowed"));
    setTimeout(() => fill(words, label), 1500);
  }
  return h("button.quiet", { type: "button", onclick: copy }, icon("copy"), words);
}

/** A modal dialog that is gone once it is closed. `closed` gives its `returnValue`. */
export function openDialog(kind, title, ...content) {
  const close = h("button.quiet", { "aria-label": "Close", onclick: () => dialog.close() }, icon("close"));
  const dialog = h(
    `dialog.${kind}`,
    { "aria-label": title, closedby: "any" },
    h("header", h("h2", title), close),
    h("div.dialog-body", content),
  );
  const closed = new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue)));
  closed.then(() => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, closed };
}

export async function confirmed(title, text, verb) {
  const answers = h(
    "div.row.end",
    h("button", { autofocus: true, onclick: () => dialog.close() }, "Cancel"),
    h("button.danger", { onclick: () => dialog.close("yes") }, verb),
  );
  const { dialog, closed } = openDialog("small", title, h("p", text), answers);
  return (await closed) === "yes";
}
