// The client: sessions, and everything else that the daemon offers.

import type * as api from "./api.mjs";
import type { Method, Params, Reply } from "./connection.mjs";
import { type ConnectOptions, Daemon } from "./daemon.mjs";
import { modelEvents, NOW, openFeed } from "./feed.mjs";
import type { OnApproval } from "./responder.mjs";
import { environment, Session, type Shared } from "./session.mjs";
import { byName, type FunctionTool } from "./tools.mjs";

export type { ConnectOptions };

const ALL_TOOLS = "*";

export interface SessionOptions extends api.SessionOptions {
  /**
   * All that the model may call: your functions, and the daemon's tools by name. `"*"` stands for
   * all of the daemon's, and is the default.
   */
  tools?: (FunctionTool | string)[];
  /** Without it, a call that needs approval is denied. */
  onApproval?: OnApproval;
}

export interface ResumeOptions extends Pick<SessionOptions, "env" | "onApproval"> {
  /** The functions that the session was created with. */
  tools?: FunctionTool[];
}

/** Connects to the daemon, which is started if need be. */
export async function connect(options: ConnectOptions = {}): Promise<Client> {
  const daemon = new Daemon(options);
  await daemon.connection();
  return new Client(daemon);
}

/** A connection to the daemon. It keeps the program alive only while something is waiting on it. */
export class Client {
  readonly #daemon: Daemon;
  readonly #shared: Shared;

  constructor(daemon: Daemon) {
    this.#daemon = daemon;
    this.#shared = { daemon, followed: new Map() };
  }

  /** Creates a session. */
  async session({
    tools = [ALL_TOOLS],
    onApproval,
    ...options
  }: SessionOptions = {}): Promise<Session> {
    const names = tools.filter((each) => typeof each === "string");
    const functions = byName(tools.filter((each) => typeof each !== "string"));
    const env = options.env ?? environment();
    const cwd = options.workspace ? null : (options.cwd ?? process.cwd());
    const { session_id } = await this.#daemon.call("session.create", {
      ...options,
      env,
      model: options.model ?? (await this.#daemon.insist("model.pick", { env, cwd })).model,
      tools: names.includes(ALL_TOOLS) ? null : [...names, ...functions.keys()],
      client_tools: [...functions.values()].map((each) => each.spec),
    });
    return new Session(session_id, this.#shared, { tools: functions, onApproval }, options.env);
  }

  /** Opens a session that exists. */
  async resume(id: string, { tools = [], onApproval, env }: ResumeOptions = {}): Promise<Session> {
    const { session_id } = await this.#daemon.insist("session.get", { session_id: id, after: NOW });
    return new Session(session_id, this.#shared, { tools: byName(tools), onApproval }, env);
  }

  /** Calls any method of the socket API, once, with exactly these params. */
  call<M extends Method>(
    method: M,
    ...[params]: Record<string, never> extends Params<M>
      ? [params?: Params<M>]
      : [params: Params<M>]
  ): Promise<Reply<M>> {
    return this.#daemon.call(method, (params ?? {}) as Params<M>);
  }

  /** What begins and ends in all sessions, from now on. `lagged` follows a reconnect. */
  events({ signal }: { signal?: AbortSignal } = {}): Promise<AsyncIterable<api.DaemonEvent>> {
    return openFeed(this.#daemon, "daemon.subscribe", {}, { start: false, signal });
  }

  /** Makes one call to a model, with no session. Leaving the loop cancels it, as `signal` does. */
  async stream({
    signal,
    ...params
  }: api.ModelStream & { signal?: AbortSignal }): Promise<AsyncIterable<api.ModelEvent>> {
    const connection = await this.#daemon.connection({ signal });
    const env = params.env ?? environment();
    return modelEvents(await connection.subscribe("model.stream", { ...params, env }), signal);
  }

  /** Hangs up, and aborts the handlers that are running. Turns go on in the daemon. */
  close(): void {
    this.#daemon.close();
  }
}
