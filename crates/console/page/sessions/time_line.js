// Where each turn's time went: to the model, to tools, to child agents, and to waiting for the user.

/** @import { Conversation } from "./conversation.js" */
/** @import { Entry, Turn } from "./turn.js" */

import { compact, duration, money, tokens } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Badge, useNow } from "../parts/labels.js";
import { revealed } from "../parts/text.js";
import { stateOf, subjectOf } from "./entries.js";

/**
 * @typedef {object} Span It has no `to` while it lasts.
 * @property {"model" | "tool" | "agent" | "wait"} kind
 * @property {string} name
 * @property {string} [detail]
 * @property {string} [href]
 * @property {boolean} [hasFailed]
 * @property {number} from
 * @property {number} [to]
 */

/** @param {{ conversation: Conversation }} props */
export function TimeLine({ conversation }) {
  const begun = conversation.turns.filter((turn) => turn.startedAt !== undefined && !turn.rewind);
  return begun.map(
    (turn) => html`<${turn.ending ? Chart : LiveChart} key=${turn.id} turn=${turn} />`,
  );
}

/** @param {{ turn: Turn }} props */
const LiveChart = ({ turn }) => html`<${Chart} turn=${turn} now=${useNow()} />`;

/** @param {{ turn: Turn, now?: number }} props */
function Chart({ turn, now }) {
  const start = turn.startedAt ?? 0;
  const end = turn.ending?.at_ms ?? now ?? turn.idleSince;
  const spans = turn.entries
    .flatMap((entry) => spanOf(entry) ?? [])
    .sort((a, b) => a.from - b.from);
  if (!turn.ending && spans.every((span) => span.to !== undefined)) {
    spans.push({ kind: "model", name: "model", from: turn.idleSince });
  }
  /** @param {number} ms */
  const share = (ms) => `${(100 * Math.max(0, ms)) / Math.max(1, end - start)}%`;
  return html`<section class="card time-line" aria-label="Turn">
    <header>
      <h3 class="clipped grows">${turn.prompt || "A turn that began earlier"}</h3>
      <${Badge} state=${turn.ending?.status ?? "running"} />
      <span class="figure">${duration(end - start)}</span>
    </header>
    <ol>
      ${spans.map(
        ({ kind, name, detail, href, hasFailed, from, to = end }) => html`<li>
          <span class="clipped" title=${detail}>
            ${href ? html`<a href=${href}>${name}</a>` : name} <span class="soft">${detail && revealed(detail)}</span>
          </span>
          <span class="track">
            <span class="bar ${hasFailed ? "failed" : kind}" style=${{ left: share(from - start), width: share(to - from) }} />
          </span>
          <span class="figure soft">${duration(to - from)}</span>
        </li>`,
      )}
    </ol>
  </section>`;
}

/** @param {Entry} entry @returns {Span | undefined} */
function spanOf(entry) {
  if (entry.kind === "user" || entry.kind === "note" || entry.from === undefined) return undefined;
  const times = { from: entry.from, to: entry.to };
  switch (entry.kind) {
    case "reply": {
      const { usage, cost, currency } = entry.message;
      const spent = [
        usage && `${compact(tokens(usage))} tokens`,
        cost != null && money(cost, currency),
      ];
      return { ...times, kind: "model", name: "model", detail: spent.filter(Boolean).join(", ") };
    }
    case "call":
      return {
        ...times,
        kind: "tool",
        name: entry.name,
        detail: subjectOf(entry),
        hasFailed: stateOf(entry, false) === "failed",
      };
    case "approval":
      return { ...times, kind: "wait", name: "approval", detail: entry.name };
    case "child":
      return {
        ...times,
        kind: "agent",
        name: `↳ ${entry.name || "child agent"}`,
        detail: entry.ending && `${compact(tokens(entry.ending.usage))} tokens`,
        href: `/sessions/${entry.sessionId}?view=time`,
        hasFailed: entry.ending?.status === "failed",
      };
  }
}
