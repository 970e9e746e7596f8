// A conversation, and the ways to begin or join its turns.

import { randomUUID } from "node:crypto";
import type * as api from "./api.mjs";
import type { Daemon } from "./daemon.mjs";
import { notFound, warn } from "./errors.mjs";
import { NOW, openLog } from "./feed.mjs";
import { type Feeds, Following, openFeeds } from "./following.mjs";
import type { Handlers } from "./responder.mjs";
import { type Schema, toJsonSchema } from "./schema.mjs";
import { type Result, Turn } from "./turn.mjs";

export interface TurnOptions<Output> extends api.TurnOptions {
  /** The turn's last reply has to be JSON that fits it. */
  output?: Schema<Output>;
  /** Cancels the turn. */
  signal?: AbortSignal;
}

/** What a client's sessions share. */
export interface Shared {
  daemon: Daemon;
  /** By turn, so that a function runs once, however many times its turn is joined. */
  followed: Map<string, Following>;
}

/** This program's environment, where the daemon looks for keys. */
export function environment(): api.Environment {
  return { ...process.env } as api.Environment;
}

/** A conversation. It holds nothing open between turns, so it needs no closing. */
export class Session {
  readonly #daemon: Daemon;
  readonly #followed: Map<string, Following>;
  readonly #handlers: Handlers;
  readonly #env?: api.Environment | null;

  constructor(
    readonly id: string,
    { daemon, followed }: Shared,
    handlers: Handlers,
    env?: api.Environment | null,
  ) {
    this.#daemon = daemon;
    this.#followed = followed;
    this.#handlers = handlers;
    this.#env = env;
  }

  /** Runs a turn to its end. */
  async run<Output = unknown>(
    prompt: api.Content,
    options?: TurnOptions<Output>,
  ): Promise<Result<Output>> {
    return (await this.start(prompt, options)).result();
  }

  /** Starts a turn. */
  async start<Output = unknown>(
    prompt: api.Content,
    { output, signal, ...options }: TurnOptions<Output> = {},
  ): Promise<Turn<Output>> {
    signal?.throwIfAborted();
    const params: api.TurnStart = {
      ...options,
      session_id: this.id,
      prompt,
      env: options.env ?? this.#env ?? environment(),
      output_schema: output ? toJsonSchema(output) : options.output_schema,
      // A key makes the request safe to repeat. The caller's own may name an earlier turn.
      key: options.key || randomUUID(),
    };
    const after = options.key ? 0 : (await this.info()).last_seq;
    const feeds = await openFeeds(this.#daemon, this.id, after, this.#handlers);
    const { turn_id } = await this.#daemon.insist("turn.start", params).catch((error) => {
      feeds.close();
      throw error;
    });
    const following = this.#follow(turn_id, feeds, { isOurs: true });
    const turn = new Turn(this.#daemon, following, output);
    if (signal) cancelOnAbort(turn, signal, following.ending);
    return turn;
  }

  /** Follows a turn that was started elsewhere, and answers its requests that still wait. */
  async join<Output = unknown>(
    turn_id: string,
    { output }: { output?: Schema<Output> } = {},
  ): Promise<Turn<Output>> {
    if (!(await this.info()).active_turns.includes(turn_id)) {
      const { session_id } = await this.#daemon.insist("turn.wait", { turn_id });
      if (session_id !== this.id) throw notFound("that turn belongs to another session");
    }
    const feeds = await openFeeds(this.#daemon, this.id, 0, this.#handlers);
    return new Turn(this.#daemon, this.#follow(turn_id, feeds, { isOurs: false }), output);
  }

  /** Its title, metadata, active turns and `last_seq`, as they are now. */
  info(): Promise<api.SessionInfo> {
    return this.#daemon.insist("session.get", { session_id: this.id, after: NOW });
  }

  /** Watches the events whose `seq` is past `after`, and then new ones. It answers nothing. */
  events({
    after = 0,
    signal,
  }: {
    after?: number;
    signal?: AbortSignal;
  } = {}): Promise<AsyncIterable<api.Event>> {
    return openLog(this.#daemon, this.id, after, { start: false, signal });
  }

  /** Gives what follows the turn, which is an earlier one if this client has that. */
  #follow(turnId: string, feeds: Feeds, { isOurs }: { isOurs: boolean }): Following {
    const earlier = this.#followed.get(turnId);
    if (earlier) {
      feeds.close();
      return earlier;
    }
    const following = new Following(this.#daemon, turnId, feeds, this.#handlers, isOurs);
    const forget = () => this.#followed.delete(turnId);
    this.#followed.set(turnId, following);
    following.ending.then(forget, forget);
    return following;
  }
}

function cancelOnAbort(turn: Turn<unknown>, signal: AbortSignal, ending: Promise<unknown>): void {
  const cancel = () => turn.cancel().catch((error) => warn("the turn was not canceled", error));
  const release = () => signal.removeEventListener("abort", cancel);
  if (signal.aborted) cancel();
  signal.addEventListener("abort", cancel);
  ending.then(release, release);
}
