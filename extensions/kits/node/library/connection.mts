// JSON-RPC on one socket. It knows nothing of sessions, and never reconnects.

import { once } from "node:events";
import { stat } from "node:fs/promises";
import { createConnection, type Socket } from "node:net";
import type * as api from "./api.mjs";
import { DaemonUnavailable, Disconnected, notFound, RpcError } from "./errors.mjs";

export type Method = keyof api.Methods;
export type Params<M extends Method> = api.Methods[M]["params"];
export type Reply<M extends Method> = api.Methods[M]["result"];

/** The events of each method that subscribes. */
export interface Events {
  "session.subscribe": api.Event;
  "daemon.subscribe": api.DaemonEvent;
  "model.stream": api.ModelEvent;
}

// The daemon's refusal of a longer line has no id, so it could not be matched to its request.
const MAX_REQUEST_BYTES = 32 * 1024 * 1024;
const INVALID_REQUEST = -32600;
const LOST = "the connection to the daemon was lost";

interface Waiting {
  resolve(result: unknown): void;
  reject(error: Error): void;
}

/** The events of one subscription, which wait here until its one reader takes them. */
export class Subscription<Event> {
  #events: Event[] = [];
  #ending?: Error;
  #wake = () => {};

  constructor(readonly close: () => void) {}

  async next(): Promise<Event> {
    while (this.#events.length === 0) {
      if (this.#ending) throw this.#ending;
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
    return this.#events.shift() as Event;
  }

  add(event: Event): void {
    this.#events.push(event);
    this.#wake();
  }

  end(error: Error): void {
    this.#ending = error;
    this.#wake();
  }
}

/** Gives each reply and event to whoever waits for it. When it ends, they all get an error. */
export class Connection {
  readonly #socket: Socket;
  readonly #waiting = new Map<number, Waiting>();
  readonly #subscriptions = new Map<number, Subscription<unknown>>();
  #lastId = 0;
  #partialLine = "";

  private constructor(socket: Socket) {
    this.#socket = socket.setEncoding("utf8");
    socket.on("data", (chunk: string) => this.#read(chunk));
    socket.on("error", (error) => this.close(`${LOST}: ${error.message}`));
    socket.on("end", () => this.close());
  }

  static async open(path: string): Promise<Connection> {
    // Turns carry the environment, with its keys, so the other end has to be this user's. Node.js
    // cannot ask who the peer is, so this goes by who made the socket.
    if ((await stat(path)).uid !== process.geteuid?.()) {
      throw new DaemonUnavailable(`the socket ${path} belongs to another user`);
    }
    const socket = createConnection({ path });
    await once(socket, "connect");
    return new Connection(socket);
  }

  get isOpen(): boolean {
    return !this.#socket.destroyed;
  }

  call<M extends Method>(method: M, params: Params<M>): Promise<Reply<M>> {
    return new Promise((resolve, reject) => this.#send(method, params, { resolve, reject }));
  }

  subscribe<M extends keyof Events>(
    method: M,
    params: Params<M>,
  ): Promise<Subscription<Events[M]>> {
    return new Promise((resolve, reject) => {
      // Not after an `await`, since the first event may be on the very next line.
      const register = (id: number) => {
        const subscription = new Subscription<Events[M]>(() => this.#unsubscribe(method, id));
        this.#subscriptions.set(id, subscription);
        resolve(subscription);
      };
      this.#send(method, params, { resolve: register, reject });
    });
  }

  close(why = LOST): void {
    this.#socket.destroy();
    for (const waiting of this.#waiting.values()) waiting.reject(new Disconnected(why));
    for (const each of this.#subscriptions.values()) each.end(new Disconnected(why));
    this.#waiting.clear();
    this.#subscriptions.clear();
  }

  #unsubscribe(method: string, subscription: number): void {
    if (this.#endSubscription(subscription, new Disconnected("the subscription was closed"))) {
      const unheeded = { resolve() {}, reject() {} };
      this.#send(method.replace(/\..*/, ".unsubscribe"), { subscription }, unheeded);
    }
  }

  #endSubscription(id: number, error: Error): boolean {
    this.#subscriptions.get(id)?.end(error);
    return this.#subscriptions.delete(id);
  }

  #send(method: string, params: unknown, waiting: Waiting): void {
    if (!this.isOpen) throw new Disconnected(LOST);
    const id = ++this.#lastId;
    const line = Buffer.from(`${JSON.stringify({ jsonrpc: "2.0", id, method, params }, whole)}\n`);
    if (line.length > MAX_REQUEST_BYTES) {
      throw new RpcError("a request may have 32 MiB; send less", INVALID_REQUEST);
    }
    this.#waiting.set(id, waiting);
    this.#socket.ref().write(line);
  }

  #read(chunk: string): void {
    const lines = chunk.split("\n");
    lines[0] = this.#partialLine + lines[0];
    this.#partialLine = lines.pop() ?? "";
    try {
      for (const line of lines) this.#receive(line);
    } catch (error) {
      this.close(`${LOST}: ${error}`);
    }
    // An idle client does not keep the program alive.
    if (this.#waiting.size + this.#subscriptions.size === 0) this.#socket.unref();
  }

  #receive(line: string): void {
    const { id, result, error, params } = JSON.parse(line);
    if (params?.error) {
      this.#endSubscription(params.subscription, notFound(params.error));
    } else if (params) {
      this.#subscriptions.get(params.subscription)?.add(params.result);
    } else if (id === null) {
      throw new RpcError(error.message, error.code);
    } else if (error) {
      this.#waiting.get(id)?.reject(new RpcError(error.message, error.code, error.data ?? {}));
    } else {
      this.#waiting.get(id)?.resolve(result);
    }
    this.#waiting.delete(id);
  }
}

/** The daemon refuses half a surrogate pair, which cutting a string short can leave. */
function whole(_key: string, value: unknown): unknown {
  return typeof value === "string" ? value.replace(/\p{Surrogate}/gu, "\uFFFD") : value;
}
