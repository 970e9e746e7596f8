// A session's turns, kept up to date by its events.

/** @import { Event } from "turnhouse" */

import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { link, subscribe } from "../link/connection.js";
import { useCell } from "../parts/cell.js";
import { Turn } from "./turn.js";

/** Often enough for text to flow, and seldom enough for a burst of events to be rendered once. */
const RENDER_EVERY_MS = 40;

export class Conversation {
  /** @type {Turn[]} */
  turns = [];
  /** @type {Map<string, Turn>} */
  #byId = new Map();

  /** @param {number} after The `seq` of the last event that is left out. */
  constructor(after) {
    this.lastSeq = after;
    this.isWhole = after === 0;
  }

  /** @param {Event} event */
  add(event) {
    this.lastSeq = event.seq ?? this.lastSeq;
    if (event.type === "lagged") {
      if (event.replays) this.running?.discardDraft();
      return;
    }
    // A damaged event names no turn.
    const id = event.turn_id || (this.turns.at(-1)?.id ?? "");
    const turn = this.#byId.get(id) ?? new Turn(id);
    if (!this.#byId.has(id)) this.turns.push(turn);
    this.#byId.set(id, turn);
    turn.add(event);
  }

  /** The oldest that has not ended. */
  get running() {
    return this.turns.find((turn) => turn.id && !turn.ending);
  }

  /** The turns that rewinds have taken out of the conversation. To rewind a rewind puts them back. */
  withdrawn() {
    const withdrawn = new Set(this.turns);
    for (let at = this.turns.length - 1; at >= 0; at--) {
      const { rewind } = this.turns[at];
      withdrawn.delete(this.turns[at]);
      // A turn that is not found is before all that are loaded.
      if (rewind?.conversation)
        at = Math.min(
          at,
          this.turns.findIndex(({ id }) => id === rewind.to_turn_id),
        );
    }
    return withdrawn;
  }
}

/**
 * After a reconnection, it goes on from the last event that it has.
 * @param {string} sessionId @param {number} after
 */
export function useConversation(sessionId, after) {
  const isOpen = useCell(link).state === "open";
  const conversation = useMemo(() => new Conversation(after), [sessionId, after]);
  const [, setRenders] = useState(0);
  const [error, setError] = useState(/** @type {Error | undefined} */ (undefined));

  useEffect(() => {
    if (!isOpen) return;
    /** @type {number | undefined} */
    let timer;
    const render = () => {
      timer = undefined;
      setRenders((renders) => renders + 1);
    };
    setError(undefined);
    conversation.running?.discardDraft();
    const unsubscribe = subscribe(
      "session.subscribe",
      { session_id: sessionId, after: conversation.lastSeq, approver: true, widen: true },
      {
        event(event) {
          conversation.add(event);
          timer ??= setTimeout(render, RENDER_EVERY_MS);
        },
        failed: setError,
      },
    );
    return () => {
      unsubscribe();
      clearTimeout(timer);
    };
  }, [conversation, isOpen]);

  // When `after` is moved back, the later turns stay on show until the longer replay has caught up.
  const shown = useRef(conversation);
  if (conversation.lastSeq >= shown.current.lastSeq) shown.current = conversation;
  return { conversation: shown.current, error };
}
