// All the conversations. What the browser will not keep stays in memory, and is offered to it again.

import { forThisTab, storedName } from "../shared/storage.js";
import { Conversation } from "./conversation.js";
import * as database from "./database.js";
import { bare, fromStored, toStored } from "./stored-turn.js";

const TITLE_CHARS = 80;
const ERASE_AFTER_MS = 60_000; // longer than Undo is offered

export class Library {
  /** Why conversations are not being kept, if they are not. */
  trouble = null;
  #summaries = new Map();
  #opened = new Map();
  #unsaved = new Map(); // for each conversation, a change
  #queue = Promise.resolve();
  #otherTabs = new BroadcastChannel(storedName("conversations"));

  constructor(changed) {
    this.changed = changed;
    this.#otherTabs.onmessage = ({ data }) => this.#inOrder(() => this.#catchUp(data));
  }

  async load() {
    await this.#inOrder(async () => {
      for (const summary of await database.readSummaries()) {
        this.#summaries.set(summary.id, summary);
        if (summary.deleted) this.#eraseLater(summary);
      }
    });
    await this.#carryOver();
  }

  /** The latest first, and only those that have every word of `query`. */
  list(query) {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (summary) => {
      const text = [summary.title, Object.values(summary.texts)].flat(2).join("\n").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    return [...this.#summaries.values()]
      .filter((summary) => !summary.deleted && (!words.length || matches(summary)))
      .sort((one, other) => other.updated - one.updated)
      .map(({ id, updated }) => ({ id, updated, title: this.title(id) }));
  }

  title(id) {
    const { title, texts } = this.#summaries.get(id);
    const question = texts[Math.min(...Object.keys(texts))]?.[0].trim() ?? "";
    const start = [...question.slice(0, 4 * TITLE_CHARS).replace(/\s+/g, " ")].slice(0, TITLE_CHARS).join("");
    return title || start || "Untitled";
  }

  isDeleted(id) {
    return Boolean(this.#summaries.get(id)?.deleted);
  }

  /** It is not listed until it has a turn. */
  create() {
    const id = crypto.getRandomValues(new Uint32Array(3)).join("-"); // randomUUID needs HTTPS
    this.#opened.set(id, new Conversation(id, this));
    return this.#opened.get(id);
  }

  /** Undefined if there is none such. */
  async open(id) {
    if (!this.#opened.has(id) && this.#summaries.has(id)) {
      await this.#inOrder(async () => {
        const conversation = this.#opened.get(id) ?? new Conversation(id, this);
        await this.#read(conversation, Object.keys(this.#summaries.get(id).texts).map(Number));
        this.#opened.set(id, conversation);
      });
    }
    return this.#opened.get(id);
  }

  /** Gives a way to undo it. */
  delete(id) {
    this.#opened.get(id)?.stop();
    this.save(id, { deleted: Date.now() });
    this.#eraseLater(this.#summaries.get(id));
    return () => this.save(id, { deleted: null });
  }

  save(id, fields, turns = new Map()) {
    this.#summaries.set(id, database.changedSummary(this.#summaries.get(id) ?? { id }, { fields, turns }));
    this.#unsaved.set(id, joined(this.#unsaved.get(id), { fields, turns }));
    this.changed();
    return this.#inOrder(() => this.#flush());
  }

  async #flush() {
    for (const [id, change] of [...this.#unsaved]) {
      const { turns } = this.#opened.get(id) ?? {};
      const stored = (shape) => new Map([...change.turns].map(([key, turn]) => [key, turn && shape(toStored(turn, turns))]));
      try {
        await database.write(id, { ...change, turns: stored((turn) => turn) }).catch(async (error) => {
          await database.write(id, { ...change, turns: stored(bare) }); // there may be room for the words
          throw error;
        });
        if (this.#unsaved.get(id) === change) this.#unsaved.delete(id);
        this.#otherTabs.postMessage({ id, turnIds: [...change.turns.keys()] });
        if (!this.#unsaved.size) this.trouble = null;
      } catch (error) {
        this.trouble = error;
      }
    }
  }

  async #catchUp({ id, turnIds }) {
    const summary = await database.readSummary(id);
    if (!summary) return;
    this.#summaries.set(id, database.changedSummary(summary, joined(this.#unsaved.get(id))));
    const conversation = this.#opened.get(id);
    if (summary.deleted) conversation?.stop();
    if (conversation) await this.#read(conversation, turnIds);
  }

  async #read(conversation, turnIds) {
    const stored = await database.readTurns(conversation.id, turnIds);
    const all = [...conversation.turns, ...stored.values()].filter(Boolean);
    conversation.merge([...stored].map(([id, turn]) => [id, turn && fromStored(turn, all)]));
  }

  #eraseLater({ id, deleted }) {
    const erase = () => this.#summaries.get(id).deleted === deleted && this.#inOrder(() => database.erase(id).then(() => this.#flush()));
    setTimeout(erase, deleted + ERASE_AFTER_MS - Date.now());
  }

  /** Version 0.1 kept one conversation for each tab. It stays there until all of it is safe here. */
  async #carryOver() {
    const old = forThisTab.get("chat");
    if (!Array.isArray(old) || !old.length) return;
    const id = forThisTab.get("carried") ?? this.create().id; // the same, if this has to be tried again
    forThisTab.set("carried", id);
    forThisTab.set("conversation", id);
    const conversation = (await this.open(id)) ?? new Conversation(id, this);
    this.#opened.set(id, conversation);
    // That page left a question with no answer out of later prompts.
    const turns = new Map(old.map((turn, index) => [index, fromStored({ ...turn, id: index, leftOut: !turn.content }, [])]));
    conversation.merge(turns);
    await this.save(id, { updated: Date.now() }, turns);
    if (!this.#unsaved.has(id)) for (const name of ["chat", "carried"]) forThisTab.remove(name);
  }

  #inOrder(work) {
    this.#queue = this.#queue.then(work).catch((error) => (this.trouble = error));
    return this.#queue.then(this.changed);
  }
}

function joined(...changes) {
  const given = changes.filter(Boolean);
  return { fields: Object.assign({}, ...given.map((one) => one.fields)), turns: new Map(given.flatMap((one) => [...one.turns])) };
}
