import assert from "node:assert/strict";
import { test } from "node:test";

import { Connection } from "../../js/connection.js";

/** A run in a front end that tells nothing of its kernel. Its last message came at time 0. */
function running(progress = { status: "running", active: true }) {
  const store = { progress, heardAt: 0, gone: false, saving: () => false, pings: 0 };
  store.send = () => ([store.pings, store.unheardSince] = [store.pings + 1, store.now]);
  const model = { get: (trait) => (trait === "saved" ? {} : "jbayes-1") };
  const connection = new Connection(model, store, { getRootNode: () => undefined });
  const at = (now) => {
    connection.check((store.now = now));
    return connection.notice(false, false);
  };
  return { store, connection, at };
}

test("a silent run is asked once, and doubted until the kernel answers", () => {
  const { store, connection, at } = running();
  assert.deepEqual([at(2000), store.pings], ["", 0]);
  assert.deepEqual([at(4000), at(6000), store.pings], ["", "", 1]);
  assert.match(at(8000), /^Waiting for the kernel/);
  assert.ok(connection.silent);
  Object.assign(store, { heardAt: 8100, unheardSince: undefined });
  assert.deepEqual([at(8200), connection.silent], ["", false]);
});

test("a finished run sends nothing", () => {
  const { store, at } = running({ status: "done", active: false });
  assert.deepEqual([at(1e6), store.pings], ["", 0]);
});

test("the way to resume depends on the cache", () => {
  const { store, at } = running();
  store.gone = true;
  assert.match(at(1), /start over/);
  store.layout = { cached: true };
  assert.match(at(2), /goes on from its cache/);
});
