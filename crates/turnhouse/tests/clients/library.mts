// The installed npm package's client. test_libraries.py compiles this, and runs it in a home of its
// own that has the probe. The cases share one daemon, and run in order.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { createConnection, createServer, type Socket } from "node:net";
import { type TestContext, test } from "node:test";
import { type api, connect, Failure, type OnApproval, TurnFailed, tool } from "turnhouse";
import { z } from "zod";

const model = "script:mock:default";
const client = await connect();

const warnings: string[] = [];
process.removeAllListeners("warning").on("warning", ({ message }) => warnings.push(message));

function cli(command: string) {
  return JSON.parse(execFileSync("turnhouse", [command, "--json"], { encoding: "utf8" }));
}

async function all<T>(events: AsyncIterable<T>): Promise<T[]> {
  const seen = [];
  for await (const event of events) seen.push(event);
  return seen;
}

async function until(events: AsyncIterable<{ type: string }>, type: string) {
  for await (const event of events) if (event.type === type) return;
  assert.fail(`no ${type} came`);
}

function text(events: (api.Event | api.ModelEvent)[]): string {
  return events.map((event) => (event.type === "text_delta" ? event.text : "")).join("");
}

function simple(name: string, run: Parameters<typeof tool>[0]["run"]) {
  return tool({ name, description: name, run });
}

/** A client that reaches the daemon through a socket whose connections can be cut. */
async function relayed(t: TestContext) {
  const path = `${process.cwd()}/relay`;
  const target: string = cli("status").socket;
  const heard = new EventEmitter();
  const links: Socket[] = [];
  let gate: Promise<unknown> = Promise.resolve();
  const server = createServer(async (near) => {
    await gate;
    const far = createConnection(target).on("data", (data) => heard.emit("data", `${data}`));
    links.push(near, far);
    for (const link of [near, far]) link.on("error", () => {});
    near.pipe(far).pipe(near);
  });
  await once(server.listen(path), "listening");
  const client = await connect({ socket: path });
  /** New connections are held until `meanwhile` has ended. */
  const cut = (meanwhile = async () => {}) => {
    for (const link of links.splice(0)) link.destroy();
    gate = meanwhile();
    return gate;
  };
  const hears = (word: string) =>
    new Promise<void>((resolve) => heard.on("data", (data) => data.includes(word) && resolve()));
  t.after(() => {
    client.close();
    cut();
    server.close();
  });
  return { client, cut, hears };
}

test("a daemon that cannot be used is a clear error", async (t) => {
  const refused = (message: RegExp) => ({ name: "DaemonUnavailable", message });
  await assert.rejects(connect({ program: "no-such-program" }), refused(/put Turnhouse on PATH/));
  await assert.rejects(connect({ socket: "nothing" }), refused(/no daemon is listening/));
  t.mock.method(process as { geteuid(): number }, "geteuid", () => -1);
  await assert.rejects(connect(), refused(/belongs to another user/));
});

test("each failure has its error", async () => {
  const session = await client.session({ model });
  const failed = { name: "TurnFailed", code: "provider_error", message: /no luck/ };
  await assert.rejects(all(await session.start("err no luck")), failed);
  for (const output of [z.number(), z.string().refine(() => false)]) {
    await assert.rejects(session.run<unknown>('emit "x"', { output }), { name: "OutputInvalid" });
  }
  await assert.rejects(session.run("x".repeat(2 ** 25)), { name: "RpcError", message: /32 MiB/ });
  const { details } = await session.run("say half of \ud83d");
  const other = await client.session({ model });
  for (const turnId of ["unknown", details.turn_id]) {
    await assert.rejects(other.join(turnId), { name: "RpcError", data: { code: "not_found" } });
  }
});

test("the types catch mistakes", async () => {
  // @ts-expect-error: it needs params
  await assert.rejects(client.call("session.get"), { code: -32602 });
  // @ts-expect-error: there is no such option
  await assert.rejects(client.session({ model, titel: "" }), { message: /titel/ });
  const session = await client.session({ model });
  const { output } = await session.run('emit "abc"', {
    output: z.string().transform((it) => it.length),
  });
  // @ts-expect-error: it is a number
  assert.equal(output satisfies string, 3);
});

test("what a function returns or throws reaches the model", async () => {
  const input = z.object({ n: z.number().refine((n) => n > 0, "too few") });
  const tools = [
    tool({ name: "double", description: "Doubles", input, run: ({ n }) => ({ n: n * 2 }) }),
    simple("full", () => Promise.reject(new Failure("no rooms"))),
    simple("broken", () => BigInt(0.5)),
    simple("huge", () => "x".repeat(2 ** 25)),
  ];
  const session = await client.session({ model, tools, approval: "auto" });
  const result = async (prompt: string) => (await session.run(prompt)).text;
  assert.equal(await result('tool double {"n": 2}'), '{"n":4}');
  assert.equal(await result('tool double {"n": 0}'), "n: too few");
  assert.deepEqual([await result("tool full"), warnings.length], ["no rooms", 0]);
  assert.match(await result("tool broken"), /^RangeError/);
  assert.deepEqual(warnings, ["the tool `broken` failed"]);
  assert.match(await result("tool huge"), /32 MiB/);
  assert.equal(await result("tools"), "double,full,broken,huge");
  assert.match((await (await client.resume(session.id)).run("tool full")).text, /resumed without/);
});

test("only a clear yes approves", async () => {
  async function outcome(onApproval?: () => unknown) {
    warnings.length = 0;
    const tools = [simple("book", () => "booked")];
    const session = await client.session({ model, tools, onApproval: onApproval as OnApproval });
    const { text } = await session.run("tool book");
    // Warnings are emitted on a later tick.
    await session.info();
    return text;
  }
  assert.equal(await outcome(() => "allow_session"), "booked");
  assert.match(await outcome(() => ({ decision: "deny", reason: "too dear" })), /too dear/);
  for (const broken of [undefined, () => {}, () => "yes", () => BigInt(0.5)]) {
    assert.notEqual(await outcome(broken), "booked");
    assert.match(warnings.join(), /denied/);
  }
});

// The probe says the first letter, and the rest once `meet` calls have come.
for (const [isBack, meet] of [
  ["in mid-reply", 2],
  ["after the end", 3],
] as const) {
  test(`no text is doubled or lost by a reconnect ${isBack}`, async (t) => {
    const relay = await relayed(t);
    const prompt = JSON.stringify([{ meet, say: "abc" }]);
    const probe = { model: "acme:lab:m1" };
    const turn = await (await relay.client.session(probe)).start(prompt);
    const release = async () => {
      const others = Array.from({ length: meet - 1 }, () => client.session(probe));
      await Promise.all(others.map(async (other) => (await other).run(prompt)));
      await client.call("turn.wait", { turn_id: turn.id });
    };
    await until(turn, "text_delta");
    if (isBack === "in mid-reply")
      await relay
        .cut()
        .then(() => relay.hears("text_delta"))
        .then(release);
    else await relay.cut(release);
    const events = await all(turn);
    assert.equal(text(events), "abc");
    const seqs = events.flatMap((event) => event.seq ?? []);
    assert.deepEqual(
      seqs,
      seqs.map((_, index) => index + 1),
    );
  });
}

for (const returns of ["during the outage", "after it"]) {
  test(`a function that returns ${returns} runs once`, async (t) => {
    const relay = await relayed(t);
    const steps = new EventEmitter();
    const run = t.mock.fn(() => {
      steps.emit("running");
      return once(steps, "go").then(() => "booked");
    });
    const tools = [simple("book", run)];
    const session = await relay.client.session({ model, tools, approval: "auto" });
    const [turn] = await Promise.all([session.start("tool book"), once(steps, "running")]);
    const again = await session.join(turn.id);
    await relay.cut();
    if (returns === "after it") await relay.hears("tool_requested");
    steps.emit("go");
    assert.deepEqual(
      [(await turn.result()).text, (await again.result()).text],
      ["booked", "booked"],
    );
    const requests = (await all(turn)).filter((event) => event.type === "tool_requested");
    assert.deepEqual([run.mock.callCount(), requests.length], [1, 1]);
  });
}

test("one who joins answers only what still waits", async () => {
  const calls: unknown[] = [];
  const tools = [simple("one", () => calls.push(1)), simple("two", () => calls.push(2))];
  const first = await connect();
  const session = await first.session({
    model,
    tools,
    onApproval({ name }) {
      if (name === "two") first.close();
      return true;
    },
  });
  const turn = await session.start("tool one ;; tool two");
  await assert.rejects(turn.result(), { message: "the client is closed" });
  const resumed = await client.resume(session.id, { tools, onApproval: () => true });
  assert.equal(text(await all(await resumed.join(turn.id))), "2");
  assert.deepEqual(calls, [1, 2]);
});

test("a timeout or a cancel aborts the function", async () => {
  const steps = new EventEmitter();
  const stall = simple("stall", async (_, { signal }) => {
    steps.emit("began");
    await once(signal, "abort");
    steps.emit("stopped");
  });
  const options = { model, tools: [stall], approval: "auto" as const };
  const hasty = await client.session({ ...options, limits: { tool_timeout_ms: 1000 } });
  const [turn] = await Promise.all([
    hasty.start("tool stall ;; sleep 600000"),
    once(steps, "stopped"),
  ]);
  await turn.cancel();
  await assert.rejects(turn.result(), TurnFailed);

  const stop = new AbortController();
  steps.once("began", () => stop.abort());
  const running = (await client.session(options)).run("tool stall", { signal: stop.signal });
  await Promise.all([once(steps, "stopped"), assert.rejects(running, { code: "canceled" })]);
});

test("the daemon's feed, and one call", async (t) => {
  const relay = await relayed(t);
  const stop = new AbortController();
  const events = (await relay.client.events({ signal: stop.signal }))[Symbol.asyncIterator]();
  const { id } = await client.session({ model });
  assert.deepEqual((await events.next()).value, { type: "session_created", session_id: id });
  await relay.cut();
  assert.deepEqual((await events.next()).value, { type: "lagged" });
  const waiting = events.next();
  stop.abort();
  assert.ok((await waiting).done);

  const stream = (content: string) =>
    relay.client.stream({ model, messages: [{ role: "user", content }] });
  assert.equal(text(await all(await stream("flood 3 1000000"))).length, 3_000_000);
  await assert.rejects(all(await stream("err no luck")), { name: "ModelFailed" });
  const cutShort = await stream("sleep 600000");
  await relay.cut();
  await assert.rejects(all(cutShort), { name: "Disconnected" });
});

test("a turn outlasts a crash as an error, and a watcher starts no daemon", async () => {
  const session = await (await connect({ reconnectTimeoutMs: 0 })).session({ model });
  const turn = await session.start("say so far && sleep 600000");
  await until(turn, "text_delta");
  process.kill(cli("status").pid, "SIGKILL");
  await assert.rejects(turn.result(), { name: "TurnFailed", code: "interrupted" });
  const events = await session.events();
  cli("stop");
  await assert.rejects(all(events), { name: "DaemonUnavailable" });
  assert.equal(cli("status").running, false);
  assert.equal((await session.run("say back")).text, "back");
});
