// Keeping a streamed reply whole, though its deltas may be sent twice or not at all.

import type * as api from "./api.mjs";

export interface Delta {
  type: "text_delta" | "thinking_delta";
  text: string;
}

// The type of each delta, and that of the block which it is a piece of.
const BLOCKS = [
  ["thinking_delta", "thinking"],
  ["text_delta", "text"],
] as const;

/** What the reader has been given of one reply. That is always the start of the reply. */
export class ShownReply {
  #shown = { text_delta: "", thinking_delta: "" };
  #toSkip = { ...this.#shown };
  #isLost = false;

  /** The deltas that follow begin at the reply's start. */
  rewind(): void {
    this.#toSkip = { ...this.#shown };
    this.#isLost = false;
  }

  /** Deltas were dropped, so later ones are held back, and the message fills the gap. */
  loseTrack(): void {
    this.#isLost = true;
  }

  /** The part of a delta to pass on. */
  unseen({ type, text }: Delta): string {
    const repeated = this.#toSkip[type].slice(0, text.length);
    this.#isLost ||= !text.startsWith(repeated);
    if (this.#isLost) return "";
    const fresh = text.slice(repeated.length);
    this.#toSkip[type] = this.#toSkip[type].slice(repeated.length);
    this.#shown[type] += fresh;
    return fresh;
  }

  /** The deltas that complete what was shown, now that the whole reply is known. */
  *missing(content: api.Content): Generator<Delta> {
    const blocks = typeof content === "string" ? [{ type: "text", text: content }] : content;
    for (const [type, name] of BLOCKS) {
      const pieces = blocks.filter((block) => block.type === name) as Record<string, string>[];
      const whole = pieces.map((block) => block[name]).join("");
      const shown = this.#shown[type];
      if (whole.startsWith(shown) && whole !== shown)
        yield { type, text: whole.slice(shown.length) };
    }
  }
}
