// Another name for an entry whose own is taken.

import { h } from "../shared/dom.js";
import { openDialog } from "../shared/widgets.js";

/** Empty if the dialog is closed without one. */
export function askForName(taken, suggestion) {
  const input = h("input", { value: suggestion, required: true, autofocus: true, autocapitalize: "none" });
  function onsubmit(event) {
    event.preventDefault();
    dialog.close(input.value.trim());
  }
  const form = h(
    "form.stack",
    { onsubmit },
    h("p", `You already have a model called ${taken}, so this one needs another name.`),
    h("label.field", "Name", input),
    h("div.row.end", h("button.primary", "Install")),
  );
  const { dialog, closed } = openDialog("small", "Choose a name", form);
  input.select();
  return closed;
}
