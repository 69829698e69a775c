// Losing the server and finding it again, with stand-ins for the browser's network and timers.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Connection } from "../src/api/connection";

const settle = () => new Promise(setImmediate);

async function connected(t) {
  const world = { status: 200, sockets: [], timers: [] };
  t.mock.method(globalThis, "fetch", async () => Response.json({}, { status: world.status }));
  t.mock.method(globalThis, "setTimeout", (run) => world.timers.push(run) && { unref() {} });
  t.mock.method(globalThis, "setInterval", (run) => void Object.assign(world, { beat: run }));
  globalThis.location = { href: "https://skep.test/prefix/#/" };
  globalThis.WebSocket = class {
    sent = [];
    constructor(url, protocols) {
      world.sockets.push(Object.assign(this, { url, protocols }));
      queueMicrotask(() => this.onopen());
    }
    send(text) {
      this.sent.push(JSON.parse(text));
    }
    close() {}
  };
  const connection = new Connection("é");
  await settle();
  const retry = async () => {
    world.timers.at(-1)();
    await settle();
  };
  return { world, connection, retry };
}

test("a lost connection fails its calls, and resumes after the last event", async (t) => {
  const { world, connection, retry } = await connected(t);
  const [first] = world.sockets;
  assert.equal(first.url.href, "wss://skep.test/prefix/v1/ws");
  assert.deepEqual(first.protocols, ["skep.v1", "skep.token.c3a9"]);
  const follower = {
    seq: 0,
    take: ({ seq }) => Object.assign(follower, { seq }),
    fail: assert.fail,
  };
  connection.follow("a", follower);
  first.onmessage({ data: JSON.stringify({ method: "event", params: { task: "a", seq: 1 } }) });
  const call = connection.call("task.list", {});
  first.onclose();
  await assert.rejects(call, /connection was lost/);

  world.status = 502;
  await retry();
  assert.equal(connection.state, "reconnecting");
  world.status = 200;
  await retry();
  assert.deepEqual(world.sockets[1].sent[0].params, { task: "a", after: 1 });
});

test("a silent connection is dropped, and a refused token is not tried again", async (t) => {
  const { world, connection, retry } = await connected(t);
  world.beat();
  assert.equal(connection.state, "live");
  world.beat();
  assert.equal(connection.state, "reconnecting");
  world.status = 401;
  await retry();
  assert.deepEqual([connection.state, world.sockets.length], ["refused", 1]);
});
