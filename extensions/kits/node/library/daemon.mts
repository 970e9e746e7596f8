// Finding the daemon, starting it, and reaching it again when a connection is lost.

import { execFile } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { Connection, type Method, type Params, type Reply } from "./connection.mjs";
import { DaemonUnavailable, Disconnected, RpcError, TurnhouseError } from "./errors.mjs";

const API_VERSION = 1;
// So that a request which brings every daemon down is not sent for ever.
const MAX_ATTEMPTS = 10;
const GREETING_MS = 10_000;
const POLL_MS = 50;
const NOBODY_LISTENS = ["ENOENT", "ECONNREFUSED", "ECONNRESET"];

export interface ConnectOptions {
  /** The `turnhouse` command. By default it is looked up on `PATH`. */
  program?: string;
  /** Only this socket is tried, and no daemon is started. */
  socket?: string;
  /** How long to wait for a daemon that the client does not restart. By default 30 s. */
  reconnectTimeoutMs?: number;
}

export interface Reach {
  /** If false, it waits for a daemon to come back. */
  start?: boolean;
  /** Ends that wait. */
  signal?: AbortSignal;
}

/** Owns a client's one connection. */
export class Daemon {
  readonly #options: ConnectOptions;
  #socket?: string;
  #connection?: Connection;
  #finding: Promise<unknown> = Promise.resolve();
  #isClosed = false;

  constructor(options: ConnectOptions) {
    this.#options = options;
    this.#socket = options.socket;
  }

  async connection({ start = true, signal }: Reach = {}): Promise<Connection> {
    const deadline = performance.now() + (this.#options.reconnectTimeoutMs ?? 30_000);
    for (;;) {
      signal?.throwIfAborted();
      // One search at a time, so that callers who arrive together share its connection.
      const finding = this.#finding.then(() => this.#find(start && !this.#options.socket));
      this.#finding = finding.catch(() => {});
      const connection = await finding;
      if (connection) return connection;
      if (!this.#connection || performance.now() >= deadline) {
        throw new DaemonUnavailable(`no daemon is listening on ${this.#socket}`);
      }
      await sleep(POLL_MS);
    }
  }

  /** Sends a request once. */
  async call<M extends Method>(method: M, params: Params<M>): Promise<Reply<M>> {
    return (await this.connection()).call(method, params);
  }

  /** Sends a request that is safe to repeat, until a daemon has answered it. */
  insist<M extends Method>(method: M, params: Params<M>): Promise<Reply<M>> {
    return this.retry((connection) => connection.call(method, params));
  }

  async retry<T>(attempt: (connection: Connection) => Promise<T>, reach?: Reach): Promise<T> {
    for (let attempts = 1; ; attempts++) {
      const connection = await this.connection(reach);
      try {
        return await attempt(connection);
      } catch (error) {
        const isStopping = error instanceof RpcError && error.data.stopping;
        if (!(isStopping || error instanceof Disconnected) || attempts === MAX_ATTEMPTS) {
          throw error;
        }
      }
      do await sleep(POLL_MS);
      while (connection.isOpen);
    }
  }

  close(): void {
    this.#isClosed = true;
    this.#connection?.close("the client is closed");
  }

  async #find(start: boolean): Promise<Connection | undefined> {
    if (this.#isClosed) throw new DaemonUnavailable("the client is closed");
    if (this.#connection?.isOpen) return this.#connection;
    let connection = this.#socket ? await greet(this.#socket) : undefined;
    if (!connection && start) {
      this.#socket = await launch(this.#options.program ?? "turnhouse");
      connection = await greet(this.#socket);
    }
    if (this.#isClosed) connection?.close();
    this.#connection = connection ?? this.#connection;
    return connection;
  }
}

/** Connects to a daemon that speaks this API. It gives nothing if nothing is listening. */
async function greet(path: string): Promise<Connection | undefined> {
  let connection: Connection | undefined;
  const timeout = AbortSignal.timeout(GREETING_MS);
  try {
    connection = await Connection.open(path);
    timeout.onabort = () => connection?.close();
    const { version, api_version } = await connection.call("daemon.status", {});
    timeout.onabort = null;
    if (api_version !== API_VERSION) {
      throw new DaemonUnavailable(
        `the daemon, version ${version}, has API version ${api_version}, ` +
          `and this library needs ${API_VERSION}; upgrade the older one`,
      );
    }
    return connection;
  } catch (cause) {
    connection?.close();
    const { code = "", message } = cause as NodeJS.ErrnoException;
    if (timeout.aborted) throw new DaemonUnavailable(`the daemon on ${path} does not answer`);
    if (cause instanceof Disconnected || NOBODY_LISTENS.includes(code)) return undefined;
    if (cause instanceof TurnhouseError) throw cause;
    throw new DaemonUnavailable(`cannot connect to ${path}: ${message}`, { cause });
  }
}

/** Has the command line start the daemon, unless it is running, and gives its socket. */
async function launch(program: string): Promise<string> {
  return JSON.parse(await run(program, "start", "--on-demand")).socket;
}

function run(program: string, ...args: string[]): Promise<string> {
  return new Promise((resolve, reject) => {
    execFile(program, [...args, "--json"], (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      const why =
        typeof error.code === "string"
          ? `cannot run \`${program}\`: ${error.code}; put Turnhouse on PATH, or give \`program\``
          : `\`${program}\` could not reach the daemon: ${(stderr || stdout).trim()}`;
      reject(new DaemonUnavailable(why));
    });
  });
}
