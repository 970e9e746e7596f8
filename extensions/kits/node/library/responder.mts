// Answering what a turn asks of the application: its tools' calls, and approvals.

import { setImmediate } from "node:timers/promises";
import { Failure } from "../turnhouse.mjs";
import type * as api from "./api.mjs";
import type { Params } from "./connection.mjs";
import type { Daemon } from "./daemon.mjs";
import { RpcError, TurnhouseError, warn } from "./errors.mjs";
import type { Feed } from "./feed.mjs";
import type { FunctionTool } from "./tools.mjs";

/** An approval's answer in full. `content` is what the user filled in for a `question`. */
export type Answer = Omit<api.ApprovalAnswer, "approval_id">;

type Verdict = boolean | api.Decision | Answer;

/** The signal is aborted when the request ends, as when it is answered elsewhere or times out. */
export type OnApproval = (
  request: api.ApprovalRequestedEvent,
  context: { signal: AbortSignal },
) => Verdict | Promise<Verdict>;

export interface Handlers {
  tools: Map<string, FunctionTool>;
  onApproval?: OnApproval;
}

/**
 * Runs a handler once for each request of one turn, and aborts it if the request ends first.
 *
 * Its feed begins at `NOW`, and never replays the log. So the daemon sends it only the requests
 * that still wait, and one that ended while the connection was down is not run.
 */
export class Responder {
  // Finished ones stay, since a request may be sent again while its answer is on its way.
  readonly #requests = new Map<string, AbortController>();

  constructor(
    private readonly daemon: Daemon,
    private readonly handlers: Handlers,
    private readonly turnId: string,
  ) {}

  async serve(feed: Feed<api.Event>): Promise<void> {
    const { tools, onApproval } = this.handlers;
    for await (const event of feed) {
      if (event.turn_id !== this.turnId) continue;
      if (event.type === "turn_finished") break;
      if (event.type === "tool_requested" && tools.has(event.name)) {
        this.#begin(`tool ${event.call_id}`, (signal) => this.#runTool(event, signal));
      } else if (event.type === "approval_requested" && onApproval) {
        const decide = (signal: AbortSignal) => this.#decide(onApproval, event, signal);
        this.#begin(`approval ${event.approval_id}`, decide);
      } else {
        this.noticeEnding(event);
      }
    }
    this.stop();
  }

  /** Aborts the handler of the request that this event ends, if there is one. */
  noticeEnding(event: api.Event): void {
    if (event.type === "tool_finished") {
      this.#abort(`tool ${event.call_id}`);
    } else if (event.type === "tool_progress" && event.nested?.phase === "failed") {
      this.#abort(`tool ${event.nested.call_id}`);
    } else if (event.type === "approval_answered") {
      this.#abort(`approval ${event.approval_id}`);
    }
  }

  /** Fails a call that has no function here, rather than let it wait for its timeout. */
  refuseIfUnknown(request: api.ToolRequestedEvent): void {
    if (this.handlers.tools.has(request.name)) return;
    this.#begin(`tool ${request.call_id}`, (signal) => this.#runTool(request, signal));
  }

  stop(): void {
    for (const request of this.#requests.values()) request.abort();
  }

  #abort(key: string): void {
    this.#requests.get(key)?.abort();
  }

  async #begin(key: string, handle: (signal: AbortSignal) => Promise<void>): Promise<void> {
    if (this.#requests.has(key)) return;
    const request = new AbortController();
    this.#requests.set(key, request);
    // Its ending may be among the events that have come already.
    await setImmediate();
    if (request.signal.aborted) return;
    await handle(request.signal).catch((error) => warn(`${key} was not answered`, error));
  }

  async #runTool(request: api.ToolRequestedEvent, signal: AbortSignal): Promise<void> {
    const { session_id, call_id, name, input } = request;
    const ids = { session_id, call_id };
    try {
      const tool = this.handlers.tools.get(name);
      if (!tool) throw new Error("the session was resumed without this tool's function");
      const content = await tool.run(input, { ...ids, signal });
      await this.#send("tool.result", { ...ids, content }, signal);
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Failure)) warn(`the tool \`${name}\` failed`, error);
      const content = error instanceof Failure ? error.message : String(error);
      await this.#send("tool.result", { ...ids, content, is_error: true }, signal);
    }
  }

  async #decide(
    onApproval: OnApproval,
    request: api.ApprovalRequestedEvent,
    signal: AbortSignal,
  ): Promise<void> {
    const { approval_id, name } = request;
    try {
      const answer = inFull(await onApproval(request, { signal }));
      await this.#send("approval.answer", { ...answer, approval_id }, signal);
    } catch (error) {
      if (signal.aborted) return;
      warn(`\`onApproval\` failed, so the call of \`${name}\` is denied`, error);
      await this.#send("approval.answer", { decision: "deny", approval_id }, signal);
    }
  }

  async #send<M extends "tool.result" | "approval.answer">(
    method: M,
    params: Params<M>,
    signal: AbortSignal,
  ): Promise<void> {
    if (signal.aborted) return;
    try {
      await this.daemon.insist(method, params);
    } catch (error) {
      // The request has ended, or this answer arrived before the connection was lost.
      if (error instanceof RpcError && error.data.code === "not_found") return;
      // If the daemon cannot be reached, whoever waits for the turn is told.
      if (error instanceof RpcError || !(error instanceof TurnhouseError)) throw error;
    }
  }
}

function inFull(verdict: Verdict): Answer {
  if (typeof verdict === "boolean") return { decision: verdict ? "allow" : "deny" };
  if (typeof verdict === "string") return { decision: verdict };
  if (verdict?.decision) return verdict;
  throw new TypeError(`an answer is a boolean, a decision or an \`Answer\`, and not ${verdict}`);
}
