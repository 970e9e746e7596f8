// One turn, as the application sees it.

import type * as api from "./api.mjs";
import type { Daemon } from "./daemon.mjs";
import { OutputInvalid, TurnFailed } from "./errors.mjs";
import type { Following } from "./following.mjs";
import { parse, type Schema } from "./schema.mjs";

/** A completed turn. */
export interface Result<Output> {
  text: string;
  output: Output;
  /** The rest, such as its usage, cost and changed files. */
  details: api.TurnResult;
}

/** A turn that the daemon has accepted. Iterate over it for its events, from the first. */
export class Turn<Output> implements AsyncIterable<api.Event> {
  readonly id: string;
  readonly #daemon: Daemon;
  readonly #following: Following;
  readonly #output?: Schema<Output>;

  constructor(daemon: Daemon, following: Following, output?: Schema<Output>) {
    this.id = following.turnId;
    this.#daemon = daemon;
    this.#following = following;
    this.#output = output;
  }

  /** After the last event, it throws what `result` would, so a failure is never missed. */
  async *[Symbol.asyncIterator](): AsyncGenerator<api.Event> {
    yield* this.#following.events();
    await this.result();
  }

  /** Waits for the turn to end. Throws `TurnFailed` unless it completed. */
  async result(): Promise<Result<Output>> {
    const details = await this.#following.ending;
    if (details.error?.code === "output_invalid") throw new OutputInvalid(details);
    if (details.status !== "completed") throw new TurnFailed(details);
    return { text: details.text, output: await this.#parse(details), details };
  }

  /** Adds a prompt, which the model sees before its next round. */
  async steer(prompt: api.Content): Promise<void> {
    await this.#daemon.call("turn.steer", { turn_id: this.id, prompt });
  }

  /** It does nothing to a turn that has ended. */
  async cancel(): Promise<void> {
    await this.#daemon.insist("turn.cancel", { turn_id: this.id });
  }

  async #parse(details: api.TurnResult): Promise<Output> {
    if (!this.#output) return details.output as Output;
    try {
      return await parse(this.#output, details.output ?? null);
    } catch (error) {
      const message = `the reply does not fit its schema: ${(error as Error).message}`;
      throw new OutputInvalid(details, { code: "output_invalid", message });
    }
  }
}
