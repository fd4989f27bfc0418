// Shows the page that the address names. A page lives on when it is hidden, and so does its work.

import { chatPage } from "./chat/page.js";
import { galleryPage } from "./gallery/page.js";
import { modelsPage } from "./models/page.js";
import { get } from "./shared/api.js";
import { fill, h, redraw } from "./shared/dom.js";
import { monitor } from "./shared/monitor.js";
import { forThisBrowser } from "./shared/storage.js";
import { failure, iconButton, loading } from "./shared/widgets.js";

const MAKERS = new Map([["chat", chatPage], ["gallery", galleryPage], ["models", modelsPage]]);
const main = document.querySelector("main");
const pages = new Map();
const scrollTops = new Map(); // the pages share one scrolling element

function show() {
  const [name, query] = location.hash.slice("#/".length).split("?");
  if (!MAKERS.has(name)) return location.replace("#/chat");
  for (const [other, page] of pages) if (!page.element.hidden) scrollTops.set(other, main.scrollTop);
  if (!pages.has(name)) pages.set(name, MAKERS.get(name)());
  for (const [other, page] of pages) page.element.hidden = other !== name;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · Podium`;
  }
  const page = pages.get(name);
  if (!page.element.isConnected) main.append(page.element);
  main.scrollTop = scrollTops.get(name) ?? 0;
  page.open(new URLSearchParams(query));
}

async function start() {
  fill(main, loading("Connecting…"));
  try {
    const models = await get("v1/models");
    if (!location.hash) history.replaceState(null, "", models.data.length ? "#/chat" : "#/gallery");
  } catch (error) {
    return fill(main, h("div.page", failure(error, start)));
  }
  fill(main);
  addEventListener("hashchange", show);
  show();
  monitor.listen(showConnection);
  monitor.start();
}

function showConnection() {
  const trouble = monitor.error && (monitor.error.status === 401 ? "Key refused" : "No connection");
  redraw(document.querySelector("#connection"), trouble, () => trouble && h("span.badge.bad", trouble));
}

function themeButton() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  root.dataset.theme = forThisBrowser.get("theme") ?? "";
  function flip() {
    const [usual, other] = system.matches ? ["dark", "light"] : ["light", "dark"];
    // Flipping back to the system's look follows the system again.
    root.dataset.theme = (root.dataset.theme || usual) === usual ? other : "";
    forThisBrowser.set("theme", root.dataset.theme);
  }
  return iconButton("theme", "Switch between light and dark", flip);
}

document.querySelector(".masthead").append(themeButton());
start();
