// What is wrong with the galleries, whose models would otherwise be missing without a word.

import { h } from "../shared/dom.js";
import { counted } from "../shared/format.js";

export function galleryProblems(galleries, tryAgain) {
  return galleries
    .filter((gallery) => gallery.problems)
    .map(({ name, problems: [first, ...others] }) =>
      h(
        "div.notice.warning",
        { role: "status", "aria-label": `Gallery ${name}` },
        h("div", h("p", first), others.length > 0 && h("details", h("summary", counted(others.length, "other problem")), h("p", others.join("\n")))),
        h("button", { onclick: tryAgain }, "Try again"),
      ),
    );
}
