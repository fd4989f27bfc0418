// The gallery page. The whole index is filtered here, and only a screenful or two is drawn.

import { get } from "../shared/api.js";
import { fill, h, oncePerFrame, redraw } from "../shared/dom.js";
import { counted } from "../shared/format.js";
import { empty, failure, loading } from "../shared/widgets.js";
import { EntryCard } from "./card.js";
import { Jobs, servedName } from "./jobs.js";
import { galleryProblems } from "./problems.js";
import { UnfinishedList } from "./unfinished.js";

const PAGE_SIZE = 48;
const STARTER = "smollm2-360m";
const KINDS = ["Chat", "Vision", "Code", "Reasoning", "Tools", "Embeddings", "Rerank", "Transcription", "Speech", "Images"];
const STATES = {
  "All models": () => true,
  "Runs here": (entry) => entry.runs_here,
  "May run here": (entry) => !entry.needs && entry.fits !== false, // most entries give no size
  Installed: (entry) => entry.installed,
};

export function galleryPage() {
  let entries = null;
  let cards = [];
  let starter = null;
  let numShown = PAGE_SIZE;
  const jobs = new Jobs(showJobs, () => !document.hidden && results.checkVisibility());
  const unfinished = new UnfinishedList(jobs);
  const problems = h("div.problems");

  const search = h("input", { type: "search", placeholder: "Search models", "aria-label": "Search" });
  const state = h("select", { "aria-label": "Show" }, Object.keys(STATES).map((name) => h("option", name)));
  const kinds = h(
    "div.chips",
    { role: "radiogroup", "aria-label": "Kind" },
    ["All", ...KINDS].map((name) =>
      h("label", h("input", { type: "radio", name: "kind", value: name, checked: name === "All" }), name),
    ),
  );
  const refilter = oncePerFrame(() => draw(PAGE_SIZE));
  const filters = h("div.filters", { oninput: refilter, hidden: true }, h("div.row", search, state), kinds);
  const welcome = h("div");
  const count = h("p.muted", { role: "status" });
  const results = h("div", loading("Reading the galleries…"));

  function showJobs(ended) {
    unfinished.update();
    return ended ? load() : updateCards();
  }

  async function load() {
    try {
      const [available, models] = await Promise.all([get("models/available"), get("v1/models")]);
      // The same object for the same model, so that its card and the focus in it can stay.
      const known = new Map(entries?.map((entry) => [entry.id, entry]));
      entries = available.map((entry) => Object.assign(known.get(entry.id) ?? prepared(entry), entry));
      markNamesakes(entries);
      markTakenNames(entries, models.data);
      filters.hidden = false;
      greet(models.data.length);
      draw(numShown);
      const galleries = await get("models/galleries");
      redraw(problems, galleries, () => galleryProblems(galleries, load));
    } catch (error) {
      cards = [];
      if (error.code !== "no_route") return fill(results, failure(error, load));
      fill(results, empty("The gallery is turned off", "This server runs with --disable-gallery-endpoint. Its models come from its folder."));
    }
  }

  function greet(numModels) {
    const entry = entries.find((one) => one.name === STARTER);
    if (!entry || starter?.entry.installed) return; // it stays, to lead on to the chat
    starter = numModels ? null : (starter ?? new EntryCard(entry, jobs, isKind(entry, "Chat")));
    redraw(welcome, Boolean(starter), () => starter && welcomePanel(starter.element));
  }

  function draw(limit) {
    numShown = limit;
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const kind = kinds.querySelector(":checked").value;
    const found = entries
      .filter((entry) => STATES[state.value](entry) && (kind === "All" || isKind(entry, kind)))
      .filter((entry) => words.every((word) => entry.searchText.includes(word)))
      .map((entry) => [distance(entry, words), entry])
      .sort(([a], [b]) => a - b)
      .map(([, entry]) => entry);
    const shown = found.slice(0, limit);
    fill(count, counted(found.length, "model"));
    if (!found.length || shown.length !== cards.length || shown.some((entry, n) => entry !== cards[n].entry)) {
      cards = shown.map((entry) => new EntryCard(entry, jobs, isKind(entry, "Chat")));
      fill(results, found.length ? h("div.cards", cards.map((card) => card.element)) : nothingFound(), more);
    }
    more.hidden = found.length <= limit;
    updateCards();
  }

  const more = h("button.more", { onclick: showMore }, "Show more");

  function showMore() {
    const firstNew = cards.length;
    draw(numShown + PAGE_SIZE);
    cards[firstNew].element.focus();
  }

  function nothingFound() {
    function clear() {
      search.value = "";
      state.selectedIndex = 0;
      kinds.querySelector("input").checked = true;
      draw(PAGE_SIZE);
      search.focus();
    }
    return empty("No model matches", "Try fewer words, or add an index with --galleries.", h("button", { onclick: clear }, "Clear the filters"));
  }

  function updateCards() {
    for (const card of [starter, ...cards]) card?.update();
  }

  return {
    element: h("section.page", welcome, h("div.page-head", h("h1", "Gallery"), count), problems, unfinished.element, filters, results),
    open: () => Promise.all([load().then(() => entries && jobs.refresh()), jobs.refresh()]),
  };
}

function markNamesakes(entries) {
  for (const alike of Map.groupBy(entries, (entry) => entry.name.toLowerCase()).values()) {
    alike.forEach((entry, n) => Object.assign(entry, { isFirstOfName: n === 0, hasNamesake: alike.length > 1 }));
  }
}

function markTakenNames(entries, models) {
  const taken = new Set(models.map((model) => model.id.toLowerCase()));
  for (const entry of entries) entry.isNameTaken = taken.has(servedName(entry).toLowerCase());
}

function prepared(entry) {
  const searchText = [entry.id, ...entry.tags, entry.license, entry.description].join(" ").toLowerCase();
  return { searchText };
}

function isKind(entry, kind) {
  return entry.kinds.includes(kind.toLowerCase());
}

/** The exact name is nearest, then one that starts with the words, then one that holds them. */
function distance(entry, words) {
  const [name, wanted] = [entry.name.toLowerCase(), words.join("-")];
  return [[name, entry.id.toLowerCase()].includes(wanted), name.startsWith(wanted), words.every((word) => name.includes(word)), true].indexOf(true);
}

function welcomePanel(starterCard) {
  const steps = [
    ["Install a model.", "This one is small, and quick on any CPU."],
    ["Ask it something.", "It runs on this machine, and nothing leaves it."],
    ["Press Inspect.", "See each token that it read, and why it stopped."],
  ];
  const list = h("ol", steps.map(([step, detail]) => h("li", h("b", step), " ", detail)));
  return h("section.welcome", { "aria-label": "Welcome" }, h("div", h("h2", "Three steps to a first answer"), list), starterCard);
}
