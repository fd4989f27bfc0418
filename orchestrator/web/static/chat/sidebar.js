// The list of conversations.

import { h, redraw } from "../shared/dom.js";
import { iconButton } from "../shared/widgets.js";
import { onEnter } from "./composer.js";
import { offerExport } from "./export.js";

const DAY_MS = 86_400_000;
const AGES = [[0, "Today"], [1, "Yesterday"], [7, "Past week"], [30, "Past month"], [Infinity, "Older"]];

export function chatSidebar(library, { open, remove }) {
  let currentId = null;
  let renaming = null;
  const search = h("input", { type: "search", placeholder: "Search", "aria-label": "Find a conversation", oninput: () => update(currentId) });
  const list = h("div.conversations");

  function update(id) {
    currentId = id;
    if (renaming) return; // or what has been typed would be lost
    const rows = library.list(search.value).map(({ id, title, updated }) => ({ id, title, age: ageOf(updated) }));
    redraw(list, [rows, currentId, !search.value], () => {
      if (!rows.length) return h("p.muted", search.value ? "No conversation matches." : "Your conversations are kept here, in this browser.");
      return [...Map.groupBy(rows, (one) => one.age)].map(([age, some]) => [h("h2", age), h("ul", some.map(row))]);
    });
  }

  function row({ id, title }) {
    const current = id === currentId && "true";
    const name = h("button.title", { "data-key": id, title, "aria-current": current, onclick: () => open(id) }, h("span", title));
    const actions = h(
      "div.actions",
      iconButton("edit", "Rename", () => rename(id, name)),
      iconButton("download", "Export", async () => offerExport(title, (await library.open(id))?.turns ?? [])),
      iconButton("trash", "Delete", () => remove(id)),
    );
    return h("li", name, actions);
  }

  function rename(id, name) {
    function finish(keep) {
      if (renaming !== id) return;
      renaming = null;
      const hadFocus = document.activeElement === field;
      field.replaceWith(name);
      if (hadFocus) name.focus();
      if (keep && field.value !== library.title(id)) library.save(id, { title: field.value.trim() });
      else library.changed();
    }
    const field = h("input", { "aria-label": "Title", value: library.title(id), maxlength: 200, onblur: () => finish(true) });
    field.addEventListener("keydown", onEnter(() => finish(true)));
    field.addEventListener("keydown", (event) => {
      if (event.key !== "Escape") return;
      event.preventDefault();
      finish(false);
    });
    renaming = id;
    name.replaceWith(field);
    field.focus();
    field.select();
  }

  return { element: h("aside.sidebar", { id: "conversations", "aria-label": "Conversations" }, search, list), update };
}

function ageOf(time) {
  const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - time) / DAY_MS);
  return AGES.find(([most]) => days <= most)[1];
}
