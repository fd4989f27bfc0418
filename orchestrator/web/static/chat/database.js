// The conversations in IndexedDB. Each turn is a record, so that two tabs can add to one conversation.
//
// A change is `{ fields, turns }`: new values for the summary, and a Map from a turn's id to the
// turn, or to null if it is gone.

import { storedName } from "../shared/storage.js";

const STORES = ["summaries", "turns"];
let connection = null;

/** A summary has all that the list shows and searches: `texts` has each turn's question and answer. */
export function changedSummary(summary, { fields, turns }) {
  const texts = { ...summary.texts };
  for (const [id, turn] of turns) {
    if (turn) texts[id] = [turn.question, turn.content];
    else delete texts[id];
  }
  return { ...summary, ...fields, texts };
}

export function readSummaries() {
  return transact("readonly", (summaries) => result(summaries.getAll()));
}

export function readSummary(id) {
  return transact("readonly", (summaries) => result(summaries.get(id)));
}

/** As the `turns` of a change. */
export function readTurns(id, turnIds) {
  const read = async (turns, turnId) => [turnId, (await result(turns.get([id, turnId]))) ?? null];
  return transact("readonly", async (_, turns) => new Map(await Promise.all(turnIds.map((one) => read(turns, one)))));
}

export function write(id, change) {
  return transact("readwrite", async (summaries, turns) => {
    summaries.put(changedSummary((await result(summaries.get(id))) ?? { id }, change), id);
    for (const [turnId, turn] of change.turns) {
      if (turn) turns.put(turn, [id, turnId]);
      else turns.delete([id, turnId]);
    }
  });
}

/** Only if it is still deleted, whatever another tab has done since. */
export function erase(id) {
  return transact("readwrite", async (summaries, turns) => {
    if (!(await result(summaries.get(id)))?.deleted) return;
    summaries.delete(id);
    turns.delete(IDBKeyRange.bound([id, 0], [id, Infinity]));
  });
}

async function transact(mode, work) {
  const transaction = (await (connection ??= connect())).transaction(STORES, mode);
  const ended = new Promise((resolve) => {
    transaction.oncomplete = () => resolve(null);
    transaction.onabort = () => resolve(transaction.error ?? new Error("The transaction was aborted."));
  });
  const value = await work(...STORES.map((name) => transaction.objectStore(name))).catch((error) => {
    transaction.abort();
    throw error;
  });
  const error = await ended;
  if (error) throw error;
  return value;
}

async function connect() {
  const request = indexedDB.open(storedName("conversations"), 1);
  request.onupgradeneeded = () => STORES.forEach((name) => request.result.createObjectStore(name));
  const database = await result(request);
  database.onclose = database.onversionchange = () => {
    database.close();
    connection = null;
  };
  return database;
}

function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
