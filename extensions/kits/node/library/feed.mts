// Subscriptions that outlast their connection.

import type * as api from "./api.mjs";
import type { Events, Params, Subscription } from "./connection.mjs";
import type { Daemon, Reach } from "./daemon.mjs";
import { Disconnected, ModelFailed } from "./errors.mjs";
import { ShownReply } from "./reply.mjs";

/** A cursor past every stored event. What still waits for an answer is sent again all the same. */
export const NOW = Number.MAX_SAFE_INTEGER;

export type Feed<Event> = AsyncIterable<Event | { type: "lagged"; turn_id?: never }>;

/**
 * Subscribes, and does so again when the connection is lost, with `params` as they are by then. It
 * marks that place with a `lagged` event. It ends when its reader leaves, or the signal is aborted.
 *
 * Only work in progress may `start` the daemon again: a watcher must not undo `turnhouse stop`.
 */
export async function openFeed<M extends "session.subscribe" | "daemon.subscribe">(
  daemon: Daemon,
  method: M,
  params: Params<M>,
  { start, signal }: Reach,
): Promise<Feed<Events[M]>> {
  const subscribe = (reach: Reach) => daemon.retry((it) => it.subscribe(method, params), reach);
  let subscription = await subscribe({ signal });
  const release = closeOnAbort(signal, () => subscription.close());

  async function next() {
    try {
      return await subscription.next();
    } catch (error) {
      if (!(error instanceof Disconnected)) throw error;
      subscription = await subscribe({ start, signal });
      return { type: "lagged" } as const;
    }
  }

  return (async function* () {
    try {
      while (!signal?.aborted) yield await next();
    } catch (error) {
      if (!signal?.aborted) throw error;
    } finally {
      release();
    }
  })();
}

/** A session's events. The cursor moves, so each stored event and each piece of text comes once. */
export async function openLog(
  daemon: Daemon,
  session_id: string,
  after: number,
  reach: Reach,
): Promise<AsyncIterable<api.Event>> {
  const cursor = { session_id, after };
  return withoutRepeats(await openFeed(daemon, "session.subscribe", cursor, reach), cursor);
}

async function* withoutRepeats(
  feed: Feed<api.Event>,
  cursor: { session_id: string; after: number },
): AsyncGenerator<api.Event> {
  const replies = new Map<string, ShownReply>();
  for await (const event of feed) {
    if (event.turn_id === undefined || (event.type === "lagged" && event.replays)) {
      for (const reply of replies.values()) reply.rewind();
      continue;
    }
    const { session_id, turn_id, seq } = event;
    cursor.after = seq ?? cursor.after;
    const reply = replies.get(turn_id) ?? new ShownReply();
    replies.set(turn_id, reply);
    switch (event.type) {
      case "lagged":
        reply.loseTrack();
        break;
      case "tool_requested":
        if (!seq) continue;
        break;
      case "text_delta":
      case "thinking_delta":
        event.text = reply.unseen(event);
        if (!event.text) continue;
        break;
      case "message":
        if (event.role !== "assistant") break;
        for (const delta of reply.missing(event.content)) yield { ...delta, session_id, turn_id };
        replies.delete(turn_id);
        break;
      case "retrying":
      case "reply_discarded":
      case "compacted":
      case "turn_finished":
        replies.delete(turn_id);
    }
    yield event;
  }
}

/** The events of one call, up to `finished`. A call ends with its connection. */
export function modelEvents(
  call: Subscription<api.ModelEvent>,
  signal?: AbortSignal,
): AsyncIterable<api.ModelEvent> {
  const release = closeOnAbort(signal, call.close);
  const reply = new ShownReply();
  return (async function* () {
    try {
      let event = await call.next();
      for (; event.type !== "finished"; event = await call.next()) {
        if (event.type === "text_delta" || event.type === "thinking_delta") reply.unseen(event);
        yield event;
      }
      if (event.error) throw new ModelFailed(event, event.error);
      yield* reply.missing(event.content);
      yield event;
    } catch (error) {
      throw signal?.aborted ? signal.reason : error;
    } finally {
      release();
    }
  })();
}

/** Gives a function that closes it sooner, and lets go of the signal. */
function closeOnAbort(signal: AbortSignal | undefined, close: () => void): () => void {
  if (signal?.aborted) close();
  signal?.addEventListener("abort", close);
  return () => {
    signal?.removeEventListener("abort", close);
    close();
  };
}
