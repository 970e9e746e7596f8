// Write a Turnhouse extension for Node.js 20 or later. Keep this file beside your program.
// turnhouse.d.mts describes the API.

/** @import * as Api from "./turnhouse.mjs" */
/** @import { Json } from "./turnhouse.mjs" */

import { AsyncLocalStorage } from "node:async_hooks";
import { closeSync, openSync, writeFileSync } from "node:fs";
import { Socket } from "node:net";
import { setImmediate } from "node:timers/promises";

// JSON-RPC error codes.
const FAILED = -32000;
const NO_SUCH_METHOD = -32601;
const CANCELED = -32800;
// The host runs this many at once, and refuses a start when too many are waiting.
const NESTED_AT_ONCE = 8;

/** @implements {Api.Failure} */
export class Failure extends Error {
  /** @param {string} message @param {Api.FailureOptions} options */
  constructor(message, { kind, retry_after_ms } = {}) {
    super(message);
    this.name = "Failure";
    this.kind = kind;
    this.retry_after_ms = retry_after_ms;
  }
}

class NoSuchMethod extends Failure {}

/** @type {typeof Api.serve} */
export function serve(extension) {
  const host = new Host();
  const settings = { config: {}, data_dir: "" };
  let namespace = "";
  /** @type {Api.Storage} */
  const storage = {
    async remember(content, { tags, meta } = {}) {
      await host.ask("memory.append", { namespace, content, tags, meta });
    },
    recall: async (query) => (await host.ask("memory.query", { ...query, namespace })).records,
    getConfig: async (key) => (await host.ask("config.get", { key })).value,
    async setConfig(key, value) {
      await host.ask("config.set", { key, value });
    },
  };
  // A promise that one request forgot must not end the others.
  process.on("unhandledRejection", (error) => console.error(error));

  host.serve(async ({ id, method, params }, signal) => {
    const context = { ...settings, ...storage, signal };
    switch (method) {
      case "initialize":
        Object.assign(settings, { config: params.config, data_dir: params.data_dir });
        namespace = params.plugin_id;
        host.maxFrameBytes = params.host.max_frame_bytes;
        return declare(extension);
      case "tool.call": {
        const tool = handler(extension.tools, "tool", params.name);
        return resultOf(tool, toolCall(host, id, params, context));
      }
      case "hook.handle": {
        const hook = handler(extension.hooks, "hook", params.kind);
        return (await hook(params, context)) ?? { action: "continue" };
      }
      case "provider.stream":
      case "provider.complete": {
        const provider = handler(extension.providers, "provider", params.provider_id);
        return collect(provider.reply(params, context), signal, (event) => {
          if (method === "provider.stream") {
            host.notify("provider.stream.event", { ...event, request_id: id });
          }
        });
      }
      case "provider.models": {
        const { models } = handler(extension.providers, "provider", params.provider_id);
        const listed = typeof models === "function" ? await models(params, context) : models;
        return { models: listed.map(model) };
      }
      case "command.invoke": {
        const run = handler(extension.commands, "command", params.command);
        const call = commandCall(host, params, context);
        const text = await run(call);
        if (typeof text === "string") call.print(text);
        return null;
      }
      case "shutdown":
        return {};
      default:
        throw new NoSuchMethod(`this extension does not answer \`${method}\``);
    }
  });
}

/**
 * The answer to `initialize`.
 * @param {Api.Extension} extension
 */
function declare({ tools = {}, providers = {}, hooks = {}, max_concurrency = 256, instructions }) {
  return {
    protocol_version: 2,
    max_concurrency,
    capabilities: {
      tools: Object.entries(tools).map(([name, tool]) => ({ ...tool, name })),
      instructions,
      handled_hooks: Object.keys(hooks),
      providers: Object.entries(providers).map(([id, { description, models }]) => ({
        id,
        display_name: id,
        description,
        dynamic_models: typeof models === "function",
        models: typeof models === "function" ? [] : models.map(model),
      })),
    },
  };
}

/** @param {string | Json} id */
function model(id) {
  return typeof id === "string" ? { id, capabilities: { streaming: true, tool_use: true } } : id;
}

/**
 * @param {Host} host
 * @param {Json} params
 * @param {Api.Context} context
 * @returns {Api.CommandCall}
 */
function commandCall(host, { args, request_id }, context) {
  /** @param {Json} event */
  const show = (event) => host.notify("command.output", { request_id, event });
  return {
    ...context,
    args,
    print: (content) => show({ kind: "text", content }),
    table: (headers, rows) =>
      show({ kind: "table", headers, rows: rows.map((row) => row.map(String)) }),
  };
}

/**
 * @template T
 * @param {Record<string, T | undefined> | undefined} handlers
 * @param {string} role
 * @param {string} name
 */
function handler(handlers, role, name) {
  const found = handlers?.[name];
  if (!found) throw new Failure(`this extension has no ${role} \`${name}\`; add one`);
  return found;
}

/**
 * Runs a tool. A `Failure` with no kind becomes an error result, for the model to read.
 * @param {Api.Tool} tool
 * @param {Api.ToolCall} call
 */
async function resultOf(tool, call) {
  try {
    const result = await tool.run(call);
    if (typeof result === "string") return { content: result };
    if (result?.content !== undefined) return result;
    throw new TypeError("a tool must return a string, or a result with `content`");
  } catch (error) {
    if (error instanceof Failure && !error.kind) return { content: error.message, is_error: true };
    throw error;
  }
}

/**
 * What a tool is given: its input, and the means to report progress and to call other tools.
 * @param {Host} host
 * @param {number} request_id
 * @param {Json} params
 * @param {Api.Context} context
 * @returns {Api.ToolCall}
 */
function toolCall(host, request_id, { input, call_id, session_id, cwd, caller }, context) {
  /** @param {string} method @param {Json} params */
  const ask = (method, params) => host.ask(method, { ...params, request_id });
  const inSlot = slots(NESTED_AT_ONCE);

  /** @param {Json} call @param {Api.InvokeOptions} options */
  async function run(call, { timeout_ms, signal } = {}) {
    const throwIfAborted = () => {
      context.signal.throwIfAborted();
      signal?.throwIfAborted();
    };
    throwIfAborted();
    const { handle } = await ask("tools.start", { ...call, timeout_ms });
    // These fail only if the call is gone already. If this call is canceled, the host ends it.
    const cancel = () => ask("tools.cancel", { handle }).catch(() => {});
    const dispose = () => ask("tools.dispose", { handle }).catch(() => {});
    signal?.addEventListener("abort", cancel);
    try {
      throwIfAborted();
      const result = await ask("tools.wait", { handle }).finally(throwIfAborted);
      if (result.is_error) throw new Failure(textOf(result.content));
      return { handle, result };
    } finally {
      signal?.removeEventListener("abort", cancel);
      await dispose();
    }
  }

  return {
    ...context,
    input,
    call_id,
    session_id,
    cwd,
    caller,
    progress: (message) => host.notify("tool.progress", { request_id, message }),
    async ask(message, schema) {
      const { action, content = {} } = await ask("user.ask", { message, schema });
      return action === "accept" ? content : null;
    },
    async tools() {
      let page = await ask("tools.list", {});
      const tools = page.tools;
      while (page.next != null) {
        page = await ask("tools.list", { after: page.next });
        tools.push(...page.tools);
      }
      return tools;
    },
    async invoke(name, input, options) {
      const { result } = await inSlot(() => run({ name, input }, options));
      return /** @type {Api.ToolResult} */ (result);
    },
    async invokeByReference(name, input, options) {
      const call = { name, input, by_reference: true };
      const { handle, result } = await inSlot(() => run(call, options));
      return {
        handle,
        size: result.reference_bytes,
        async *pages() {
          for (let offset = 0; offset != null; ) {
            const page = await ask("tools.read_result", { handle, offset });
            yield page.text;
            offset = page.next;
          }
        },
        async release() {
          await ask("tools.release_result", { handle });
        },
      };
    },
  };
}

/** Runs jobs in order, at most `free` at once. @param {number} free */
function slots(free) {
  /** @type {((value?: unknown) => void)[]} */
  const waiting = [];
  /** @template T @param {() => Promise<T>} job */
  async function inSlot(job) {
    // Below zero, it counts the jobs that are waiting.
    free--;
    if (free < 0) await new Promise((resolve) => waiting.push(resolve));
    try {
      return await job();
    } finally {
      free++;
      waiting.shift()?.();
    }
  }
  return inSlot;
}

/** @param {string | Json[]} content */
function textOf(content) {
  if (typeof content === "string") return content;
  return content.flatMap((block) => (block.type === "text" ? block.text : [])).join("\n");
}

/**
 * Shows each piece as it comes, and joins them into the reply that is stored.
 * @param {Api.Reply} pieces
 * @param {AbortSignal} signal
 * @param {(event: Json) => void} show
 */
async function collect(pieces, signal, show) {
  /** @type {Json[]} */
  const content = [];
  const reply = { content };
  for await (const each of pieces) {
    /** @type {Json} */
    const piece = typeof each === "string" ? { type: "text", text: each } : each;
    const { type } = piece;
    if (type === undefined) {
      Object.assign(reply, piece);
    } else if (type === "progress" || type === "working") {
      show({ delta: "", ...piece });
    } else if (type === "text" || type === "thinking") {
      show({ type, delta: piece[type] });
      const last = content.at(-1);
      // A signature covers its block, so nothing more may join that.
      if (last?.type !== type || !last || last.signature) content.push({ ...piece });
      else Object.assign(last, piece, { [type]: last[type] + piece[type] });
    } else {
      content.push(piece);
    }
    // Lets a cancel through, even if the provider never waits.
    await setImmediate();
    signal.throwIfAborted();
  }
  return reply;
}

/**
 * Moves the host's pipes to where no `console.log` or child process can reach them.
 * @returns {{incoming: AsyncIterable<Buffer>, write: (frame: string) => void}}
 */
function takeStdio() {
  let incoming, outgoing;
  try {
    closeSync(openSync("/proc/self/fd/2", "a"));
    incoming = openSync("/proc/self/fd/0", "r");
    outgoing = openSync("/proc/self/fd/1", "a");
  } catch {
    // With no /proc, or with sockets for stdio, only this process's own output can be diverted.
    const write = process.stdout.write.bind(process.stdout);
    process.stdout.write = process.stderr.write.bind(process.stderr);
    return { incoming: process.stdin, write };
  }
  // Node.js has no dup2, but a file that is opened takes the lowest number that is free.
  closeSync(0);
  openSync("/dev/null", "r");
  closeSync(1);
  openSync("/proc/self/fd/2", "a");
  return {
    incoming: new Socket({ fd: incoming, writable: false }),
    write: (frame) => writeFileSync(outgoing, frame),
  };
}

/**
 * Cuts a stream into its `Content-Length` frames.
 * @param {AsyncIterable<Buffer>} incoming
 * @returns {AsyncIterable<Json>}
 */
async function* messages(incoming) {
  /** @type {Buffer[]} */
  let chunks = [];
  let held = 0;
  let needed = 1;
  for await (const chunk of incoming) {
    chunks.push(chunk);
    held += chunk.length;
    // A large message is joined once, when all of it has come.
    if (held < needed) continue;
    let bytes = Buffer.concat(chunks);
    for (;;) {
      const blank = bytes.indexOf("\r\n\r\n");
      const length = /content-length: *(\d+)/i.exec(bytes.toString("latin1", 0, blank))?.[1];
      needed = length ? blank + 4 + Number(length) : bytes.length + 1;
      if (bytes.length < needed) break;
      yield JSON.parse(bytes.toString("utf8", blank + 4, needed));
      bytes = bytes.subarray(needed);
    }
    chunks = [bytes];
    held = bytes.length;
  }
}

/**
 * An exception as a JSON-RPC error. An unexpected one is also logged.
 * @param {unknown} error
 */
function errorOf(error) {
  if (!(error instanceof Failure)) {
    console.error(error);
    return { code: FAILED, message: String(error) };
  }
  const { message, kind, retry_after_ms } = error;
  const code = error instanceof NoSuchMethod ? NO_SUCH_METHOD : FAILED;
  return { code, message, data: kind && { kind, retry_after_ms } };
}

/** @typedef {(request: Json, signal: AbortSignal) => Promise<unknown>} Answer */

/** The JSON-RPC link to the host. Each request gets one answer, whatever its handler does. */
class Host {
  maxFrameBytes = Infinity;
  #stdio = takeStdio();
  #lastId = 0;
  /** @type {Map<number, (response: Json) => void>} */
  #asked = new Map();
  /** @type {Map<number, AbortController>} */
  #running = new Map();
  /** @type {AsyncLocalStorage<(error: unknown) => void>} */
  #failRequest = new AsyncLocalStorage();

  /** @param {Answer} answer */
  async serve(answer) {
    // What a handler's callback throws fails its request, and ends no other.
    process.on("uncaughtException", (error) => {
      const fail = this.#failRequest.getStore();
      if (!fail) throw error;
      fail(error);
    });
    for await (const message of messages(this.#stdio.incoming)) {
      if (message.method === "$/cancelRequest") {
        this.#running.get(message.params.id)?.abort();
      } else if (message.method === undefined) {
        this.#asked.get(message.id)?.(message);
        this.#asked.delete(message.id);
      } else if (message.id !== undefined) {
        this.#respond(message, answer);
      }
    }
    // A timer or a socket of the extension's must not keep the process alive.
    process.exit();
  }

  /** @param {string} method @param {Json} params */
  notify(method, params) {
    this.#send({ method, params });
  }

  /** @param {string} method @param {Json} params @returns {Promise<Json>} */
  async ask(method, params) {
    const id = ++this.#lastId;
    this.#send({ id, method, params });
    const { result, error } = await new Promise((resolve) => this.#asked.set(id, resolve));
    if (error) throw new Failure(error.message);
    return result;
  }

  /** @param {Json} request @param {Answer} answer */
  async #respond(request, answer) {
    const { id } = request;
    const controller = new AbortController();
    this.#running.set(id, controller);
    try {
      const result = await new Promise((resolve, reject) => {
        /** @param {unknown} error */
        const fail = (error) => (this.#running.has(id) ? reject(error) : console.error(error));
        this.#failRequest.run(fail, () => answer(request, controller.signal).then(resolve, reject));
      });
      this.#send({ id, result });
    } catch (error) {
      const canceled = { code: CANCELED, message: "canceled" };
      this.#send({ id, error: controller.signal.aborted ? canceled : errorOf(error) });
    } finally {
      this.#running.delete(id);
    }
  }

  /** @param {Json} message */
  #send(message) {
    // The host refuses half a surrogate pair, which `slice` can leave.
    const body = JSON.stringify({ jsonrpc: "2.0", ...message }, (_, value) =>
      typeof value === "string" ? value.toWellFormed() : value,
    );
    const length = Buffer.byteLength(body);
    if (length > this.maxFrameBytes) {
      throw new Failure(`a message may have ${this.maxFrameBytes} bytes; send less`);
    }
    this.#stdio.write(`Content-Length: ${length}\r\n\r\n${body}`);
  }
}
