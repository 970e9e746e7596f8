// One turn, folded from its events into the entries that the transcript and the time line show.

/** @import { ChildFinishedEvent, Content, Event, MessageEvent, RewoundEvent, ToolFinishedEvent, TurnFinishedEvent } from "turnhouse" */

import { compact, duration, textOf } from "../parts/format.js";

/**
 * @typedef {{ kind: "user", label?: string, content: Content }} UserEntry
 * @typedef {{ kind: "reply", message: MessageEvent, from: number, to: number }} ReplyEntry
 * @typedef {{ kind: "note", text: string, detail?: string | null }} NoteEntry
 * @typedef {object} CallEntry
 * @property {"call"} kind
 * @property {string} name
 * @property {Record<string, unknown>} input
 * @property {number} [from]
 * @property {number} [to]
 * @property {string} [progress]
 * @property {Pick<ToolFinishedEvent, "content" | "display"> & { is_error?: boolean }} [result]
 * @typedef {object} ApprovalEntry
 * @property {"approval"} kind
 * @property {string} id
 * @property {string} name
 * @property {number} from
 * @property {number} [to]
 * @property {{ decision: string, decided_by: string, reason?: string | null }} [answer]
 * @typedef {object} ChildEntry
 * @property {"child"} kind
 * @property {string} sessionId
 * @property {string} name
 * @property {number} from
 * @property {number} [to]
 * @property {ChildFinishedEvent} [ending]
 * @typedef {UserEntry | ReplyEntry | NoteEntry | CallEntry | ApprovalEntry | ChildEntry} Entry
 */

export class Turn {
  /** @type {Entry[]} */
  entries = [];
  /** Unset while it is queued. @type {number | undefined} */
  startedAt;
  /** @type {TurnFinishedEvent | undefined} */
  ending;
  /** @type {RewoundEvent | undefined} */
  rewind;
  /** The reply that is being written. */
  draft = { text: "", thinking: "", progress: "" };
  /** Counts its events, so that a turn with no new one is not rendered again. */
  version = 0;
  /** The time of the last stored event that a call to the model could have followed. */
  idleSince = 0;

  /** A later round may use a call's id again. @type {Map<string, CallEntry>} */
  #calls = new Map();
  /** Prompts that are shown, and have yet to come again as messages of the history. @type {UserEntry[]} */
  #shown = [];

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  get prompt() {
    const [first] = this.entries;
    return first?.kind === "user" ? textOf(first.content) : "";
  }

  /** @param {Event} event */
  add(event) {
    const at = event.at_ms ?? Date.now();
    this.version++;
    // The events that are loaded may begin in the middle of a turn.
    if (event.type !== "turn_queued") this.startedAt ??= at;
    this.idleSince ||= at;
    this.#fold(event, at);
    if (event.seq != null && event.type !== "steered") this.idleSince = at;
  }

  discardDraft() {
    this.draft = { text: "", thinking: "", progress: "" };
    this.version++;
  }

  /** @param {Event} event @param {number} at */
  #fold(event, at) {
    switch (event.type) {
      case "turn_queued":
      case "steered": {
        const label = event.type === "steered" ? "Steered" : undefined;
        /** @type {UserEntry} */
        const prompt = { kind: "user", label, content: event.prompt };
        this.#shown.push(prompt);
        this.entries.push(prompt);
        break;
      }
      case "text_delta":
        this.draft.text += event.text;
        break;
      case "thinking_delta":
        this.draft.thinking += event.text;
        break;
      case "model_progress":
        this.draft.progress = `${event.task}: ${Math.floor((100 * event.done) / (event.total || 1))}%`;
        break;
      case "message":
        if (event.role === "assistant") this.#addReply(event, at);
        else this.#addUsers(event.content);
        break;
      case "tool_started":
        this.#call(event.call_id, event.name).from = at;
        break;
      case "tool_progress":
        this.#call(event.call_id).progress = event.message;
        break;
      case "tool_finished":
        Object.assign(this.#call(event.call_id), { to: at, result: event });
        break;
      case "approval_requested":
        // One that still waits is sent again to each new subscription.
        if (!this.#approval(event.approval_id)) {
          this.entries.push({
            kind: "approval",
            id: event.approval_id,
            name: event.name,
            from: at,
          });
        }
        break;
      case "approval_answered":
        Object.assign(this.#approval(event.approval_id) ?? {}, { to: at, answer: event });
        break;
      case "child_started":
      case "child_finished":
        this.#addChild(event, at);
        break;
      case "rewound":
        this.rewind = event;
        break;
      case "turn_finished":
        this.ending = event;
        for (const it of this.#shown) it.label &&= "Not delivered: the turn ended first";
        this.discardDraft();
        break;
      default: {
        const note = noteOn(event);
        if (note) this.entries.push({ kind: "note", ...note });
        if (event.type === "retrying") this.discardDraft();
      }
    }
  }

  /** @param {MessageEvent} message @param {number} at */
  #addReply(message, at) {
    this.discardDraft();
    this.entries.push({ kind: "reply", message, from: this.idleSince, to: at });
    for (const block of typeof message.content === "string" ? [] : message.content) {
      if (block.type !== "tool_use") continue;
      this.#calls.delete(String(block.id));
      this.#call(String(block.id), String(block.name)).input = { ...Object(block.input) };
    }
  }

  /** @param {Content} content */
  #addUsers(content) {
    for (const block of typeof content === "string" ? [] : content) {
      // A call that never ran, or one in a history that a client brought, has only this.
      if (block.type === "tool_result") {
        this.#call(String(block.tool_use_id)).result ??= /** @type {CallEntry["result"]} */ (block);
      }
    }
    const text = textOf(content);
    const place = this.#shown.findIndex((it) => textOf(it.content) === text);
    if (place >= 0) this.#shown.splice(place, 1);
    else if (text) this.entries.push({ kind: "user", label: "Sent to the model", content: text });
  }

  /** @param {Extract<Event, { type: "child_started" | "child_finished" }>} event @param {number} at */
  #addChild(event, at) {
    const sessionId = event.child_session_id;
    const begun = this.entries.findLast(
      (it) => it.kind === "child" && it.sessionId === sessionId && !it.ending,
    );
    /** @type {Entry} */
    const child = begun ?? {
      kind: "child",
      sessionId,
      name: event.step ?? event.profile ?? "",
      from: at,
    };
    if (!begun) this.entries.push(child);
    if (event.type === "child_finished") Object.assign(child, { to: at, ending: event });
  }

  /** @param {string} id */
  #call(id, name = "tool") {
    /** @type {CallEntry} */
    const call = this.#calls.get(id) ?? { kind: "call", name, input: {} };
    if (!this.#calls.has(id)) this.entries.push(call);
    this.#calls.set(id, call);
    return call;
  }

  /** @param {string} id */
  #approval(id) {
    return this.entries.findLast((entry) => entry.kind === "approval" && entry.id === id);
  }
}

/** @param {Event} event @returns {Omit<NoteEntry, "kind"> | undefined} */
function noteOn(event) {
  switch (event.type) {
    case "retrying":
      return {
        text: `${event.error.message}. Asking ${event.model} in ${duration(event.delay_ms)}.`,
        detail: event.error.detail,
      };
    case "compacted":
      return {
        text: `Compacted the history from ${compact(event.tokens_before)} to ${compact(event.tokens_after)} tokens.`,
        detail: event.summary,
      };
    case "stage":
      return {
        text: `Stage: ${event.name}${event.revision ? `, revision ${event.revision}` : ""}.`,
      };
    case "instructed":
      return { text: `Read the instructions in ${event.path}.`, detail: event.text };
    case "injected":
      return { text: "A hook added to the system prompt.", detail: event.text };
    case "tools_found":
      return { text: `Now on offer: ${event.names.join(", ")}.` };
    case "reply_discarded":
      return {
        text: `A call to ${event.model} was paid for, and its reply is not in the conversation.`,
      };
    case "notice":
      return { text: `${event.extension}: ${event.message}` };
    case "damaged":
      return { text: `Event ${event.seq} is damaged, and cannot be read.` };
    default:
      return undefined;
  }
}
