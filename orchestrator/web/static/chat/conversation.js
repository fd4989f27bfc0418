// One conversation: its turns, and the reply that is being written.

import { answer, newTurn } from "../shared/turn.js";
import { messagesFor } from "./messages.js";

const SAVE_EVERY_MS = 400;

export function isRunning(turn) {
  return ["waiting", "streaming"].includes(turn.state);
}

export class Conversation {
  /** In the order of their ids, which are the times at which they were asked. */
  turns = [];
  #running = null; // `{ turn, replaced, controller }`
  #library;

  constructor(id, library) {
    this.id = id;
    this.#library = library;
  }

  get running() {
    return Boolean(this.#running);
  }

  /** A new try shows in place of the turns that it may come to replace. */
  get shown() {
    const { turn, replaced } = this.#running ?? {};
    return replaced?.length ? [...this.turns.filter((one) => one.id < replaced[0].id), turn] : this.turns;
  }

  /**
   * With `instead`, it replaces that turn and all later ones, but only once there is an answer.
   * Gives the turn, and a way to `undo` that if answers were replaced.
   */
  async ask({ question, pictures, instead }, { system, sees, request }) {
    const id = Math.max(Date.now(), (this.turns.at(-1)?.id ?? 0) + 1);
    const turn = { ...newTurn(question), id, pictures, request };
    const later = instead ? this.turns.filter((one) => one.id >= instead.id) : [];
    const replaced = later.length > 1 || later[0]?.content || later[0]?.reasoning ? later : []; // a lone turn with no answer is no loss
    const controller = new AbortController();
    this.#running = { turn, replaced, controller };
    if (!replaced.length) this.#swap(later, [turn]);
    this.#library.changed();

    const messages = messagesFor(system, this.shown, sees);
    await answer(turn, { ...request, messages }, controller.signal, this.#saver(turn));
    this.#running = null;
    // What the server would not take, such as too long a text, would spoil every later request.
    if (turn.refused) turn.leftOut = true;
    const accepted = !replaced.length || turn.state === "done" || (turn.state === "stopped" && Boolean(turn.content));
    if (accepted) this.#swap(replaced, [turn]);
    this.#library.changed();
    return { turn, accepted, undo: accepted && replaced.length ? () => this.#swap([turn], replaced) : null };
  }

  stop() {
    this.#running?.controller.abort();
  }

  leaveOut(turn, leftOut) {
    turn.leftOut = leftOut;
    this.#swap([], [turn]);
  }

  /** `changes` maps a turn's id to the turn, or to null if it is gone. */
  merge(changes) {
    const all = new Map([...this.turns.map((turn) => [turn.id, turn]), ...changes]);
    this.turns = [...all.values()].filter(Boolean).sort((one, other) => one.id - other.id);
  }

  /** Shows each change at once, and saves a few times a second. */
  #saver(turn) {
    let timer = null;
    return () => {
      this.#library.changed();
      timer ??= setTimeout(() => {
        timer = null;
        if (this.turns.includes(turn)) this.#swap([], [turn]);
      }, isRunning(turn) ? SAVE_EVERY_MS : 0);
    };
  }

  #swap(gone, added) {
    const turns = new Map([...gone.map((turn) => [turn.id, null]), ...added.map((turn) => [turn.id, turn])]);
    this.merge(turns);
    this.#library.save(this.id, { updated: Date.now() }, turns);
  }
}
