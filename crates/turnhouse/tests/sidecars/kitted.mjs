// Uses all of the Node.js kit. kitted.py does the same with the other.

import { spawnSync } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { Failure, serve } from "./turnhouse.mjs";

const news = new EventEmitter();
const tried = new Set();

/** @type {Record<string, import("./turnhouse.mjs").Tool["run"]>} */
const tools = {
  give: (call) => call.input.result,
  async describe(call) {
    const names = (await call.tools()).map((tool) => tool.name);
    return JSON.stringify([call.config, call.data_dir, call.cwd, call.session_id, names]);
  },
  async meet(call) {
    if (news.listenerCount("met") < 2) await once(news, "met");
    else news.emit("met");
    return call.input.as;
  },
  async hang(call) {
    call.progress("hanging");
    console.log("hang began");
    news.emit("hanging");
    await once(call.signal, "abort");
    console.log("hang was stopped");
    throw call.signal.reason;
  },
  noisy() {
    console.log("Content-Length: 99\r\n\r\nfrom print");
    const script = String.raw`cat; printf 'Content-Length: 99\r\n\r\nfrom a child\n'`;
    spawnSync("sh", ["-c", script], { stdio: "inherit" });
    Promise.reject(new Error("forgotten"));
    return "heard";
  },
  fail({ input }) {
    if (input.how === "expected") throw new Failure("no such city");
    if (input.how === "abrupt") return new Promise(() => setTimeout(() => JSON.parse("abruptly")));
    if (input.how === "huge") return "x".repeat(33 << 20);
    if (input.how === "surrogate") return "a\ud83db";
    throw new Error("a bug");
  },
  async relay({ input: { name, inputs, timeout_ms }, invoke }) {
    const calls = inputs.map((/** @type {{}} */ input) => invoke(name, input, { timeout_ms }));
    return (await Promise.all(calls)).map((result) => result.content).join();
  },
  async abandon(call) {
    const child = new AbortController();
    call.invoke("kit_hang", {}, { signal: child.signal }).catch(() => {});
    await once(news, "hanging");
    child.abort();
    await once(call.signal, "abort");
    throw call.signal.reason;
  },
  async measure(call) {
    const text = await call.invokeByReference("kit_large", {});
    const pages = [];
    for await (const page of text.pages()) pages.push(page);
    await text.release();
    try {
      for await (const _ of text.pages());
      return "it was not released";
    } catch {
      return JSON.stringify([text.size, pages.join("").length, pages.length > 1]);
    }
  },
  inquire: async (call) => JSON.stringify(await call.ask("Sure?")),
  large: () => "é".repeat(1_000_000),
};
for (let number = 0; number < 70; number++) tools[`spare${number}`] = tools.give;

serve({
  tools: Object.fromEntries(
    Object.entries(tools).map(([name, run]) => [
      name,
      { description: name, input_schema: { type: "object" }, parallel: true, run },
    ]),
  ),
  hooks: {
    async before_tool_call({ tool_input }) {
      if (tool_input?.result === "crash") throw new Error("a bug");
      if (tool_input?.result === "before") return { action: "modify", input: { result: "after" } };
    },
  },
  commands: {
    async note({ args: [text], remember, recall, table, getConfig, setConfig }) {
      await remember(text, { tags: ["t"] });
      table(
        ["note"],
        (await recall({ tag_prefix: "t" })).map((each) => [each.content]),
      );
      const last = await getConfig("last");
      await setConfig("last", text);
      return `after ${last ?? "none"}`;
    },
  },
  providers: {
    shelf: { description: "Lists its models", models: async () => ["found"], async *reply() {} },
    lab: {
      description: "Follows the prompt",
      models: ["m", { id: "whole" }],
      async *reply({ messages }) {
        if (messages.length > 1) return yield JSON.stringify(messages.at(-1)?.content);
        const { content } = messages[0];
        const plan = JSON.parse(typeof content === "string" ? content : content[0].text);
        if (plan.kind && !tried.has(plan.kind)) {
          tried.add(plan.kind);
          throw new Failure("not now", { kind: plan.kind, retry_after_ms: 1234 });
        }
        try {
          yield* plan.pieces;
          while (plan.endless) yield { type: "working" };
        } finally {
          console.log("the reply was closed");
        }
      },
    },
  },
});
