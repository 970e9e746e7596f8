// Following one turn, from before it starts to its end.

import type * as api from "./api.mjs";
import type { Daemon } from "./daemon.mjs";
import { Disconnected, warn } from "./errors.mjs";
import { type Feed, NOW, openFeed, openLog } from "./feed.mjs";
import { type Handlers, Responder } from "./responder.mjs";

/** Subscriptions that were made before the turn, since a call that finds no approver is denied. */
export interface Feeds {
  log: AsyncIterable<api.Event>;
  requests?: Feed<api.Event>;
  close(): void;
}

export async function openFeeds(
  daemon: Daemon,
  session_id: string,
  after: number,
  { tools, onApproval }: Handlers,
): Promise<Feeds> {
  const closing = new AbortController();
  const reach = { start: true, signal: closing.signal };
  try {
    const log = await openLog(daemon, session_id, after, reach);
    const feeds: Feeds = { log, close: () => closing.abort() };
    if (tools.size > 0 || onApproval) {
      const params = { session_id, after: NOW, approver: onApproval !== undefined };
      feeds.requests = await openFeed(daemon, "session.subscribe", params, reach);
    }
    return feeds;
  } catch (error) {
    closing.abort();
    throw error;
  }
}

/** Gathers a turn's events and answers its requests, whether or not anybody reads them. */
export class Following {
  readonly ending: Promise<api.TurnResult>;
  readonly #events: api.Event[] = [];
  readonly #responder: Responder;
  #readers: (() => void)[] = [];
  #hasEnded = false;

  constructor(
    daemon: Daemon,
    readonly turnId: string,
    feeds: Feeds,
    handlers: Handlers,
    /** Whoever started a turn has to answer all of its calls. One who joins need not. */
    private readonly isOurs: boolean,
  ) {
    this.#responder = new Responder(daemon, handlers, turnId);
    this.ending = this.#follow(feeds, handlers);
    // It is thrown to those who ask for the result, and there may be none.
    this.ending.catch(() => {});
  }

  async *events(): AsyncGenerator<api.Event> {
    for (let read = 0; read < this.#events.length || !this.#hasEnded; ) {
      if (read < this.#events.length) yield this.#events[read++];
      else await new Promise<void>((wake) => this.#readers.push(wake));
    }
  }

  async #follow(feeds: Feeds, { onApproval }: Handlers): Promise<api.TurnResult> {
    try {
      const gathering = this.#gather(feeds.log);
      if (feeds.requests) await Promise.race([gathering, this.#responder.serve(feeds.requests)]);
      const ending = await gathering;
      if (ending.denied_calls && !onApproval) {
        warn(
          `${ending.denied_calls} of the turn's calls were denied, and it has no \`onApproval\``,
        );
      }
      return ending;
    } finally {
      feeds.close();
      this.#responder.stop();
      this.#hasEnded = true;
      this.#wakeReaders();
    }
  }

  async #gather(log: AsyncIterable<api.Event>): Promise<api.TurnResult> {
    for await (const event of log) {
      if (event.turn_id !== this.turnId) continue;
      // The responder's own feed misses what ends while the connection is down.
      this.#responder.noticeEnding(event);
      if (event.type === "tool_requested" && this.isOurs) this.#responder.refuseIfUnknown(event);
      this.#events.push(event);
      this.#wakeReaders();
      if (event.type === "turn_finished") {
        const { type, seq, at_ms, ...ending } = event;
        return ending;
      }
    }
    throw new Disconnected("the turn's events stopped before its end");
  }

  #wakeReaders(): void {
    for (const wake of this.#readers.splice(0)) wake();
  }
}
