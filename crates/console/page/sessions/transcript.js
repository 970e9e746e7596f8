// The conversation, turn by turn.

/** @import { Conversation } from "./conversation.js" */
/** @import { Turn } from "./turn.js" */

import { useMemo, useState } from "preact/hooks";
import { link } from "../link/connection.js";
import { useCell } from "../parts/cell.js";
import { compact, counted, duration, moment, money, tokens } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Icon } from "../parts/icons.js";
import { Badge } from "../parts/labels.js";
import { Markdown } from "../parts/markdown.js";
import { Loading, Problem } from "../parts/states.js";
import { addressWith } from "../shell/router.js";
import { entry, Thinking } from "./entries.js";
import { RewindDialog, Rewound } from "./rewind.js";

/** @param {{ sessionId: string, conversation: Conversation }} props */
export function Transcript({ sessionId, conversation }) {
  const [target, setTarget] = useState(/** @type {Turn | undefined} */ (undefined));
  const withdrawn = conversation.withdrawn();
  // A rewind would wait its turn, and then undo more than the user was shown.
  const onRewind = conversation.running ? undefined : setTarget;
  return html`
    ${conversation.turns.map(
      (turn) =>
        html`<${TurnView} key=${turn.id} turn=${turn} isWithdrawn=${withdrawn.has(turn)} onRewind=${onRewind} />`,
    )}
    ${
      target &&
      html`<${RewindDialog} sessionId=${sessionId} turn=${target} onClose=${() => setTarget(undefined)}
      later=${conversation.turns.slice(conversation.turns.indexOf(target) + 1).filter((it) => !it.rewind && !withdrawn.has(it)).length} />`
    }`;
}

/** @param {{ turn: Turn, isWithdrawn: boolean, onRewind?: (turn: Turn) => void }} props */
function TurnView({ turn, isWithdrawn, onRewind }) {
  const { entries, draft, ending, rewind, startedAt } = turn;
  const body = useMemo(
    () => html`
      ${rewind ? html`<${Rewound} rewind=${rewind} />` : entries.map((it) => entry(it, !ending))}
      ${draft.thinking && html`<${Thinking} text=${draft.thinking} />`}
      ${draft.text && html`<${Markdown} text=${draft.text} />`}
      ${ending?.error && html`<${Problem} error=${ending.error} />`}`,
    [turn, turn.version],
  );
  const isAsking = entries.some((it) => it.kind === "approval" && !it.answer);
  const isConnected = useCell(link).state === "open";
  const state = startedAt === undefined ? "Queued" : draft.progress || "Working…";
  return html`<article class="turn ${isWithdrawn ? "withdrawn" : ""}" aria-label="Turn">
    ${body}
    ${!ending && !isAsking && isConnected && html`<${Loading}>${state}<//>`}
    ${
      ending &&
      html`<footer class="soft">
      ${isWithdrawn && html`<${Badge} state="rewound" />`}
      ${ending.status !== "completed" && html`<${Badge} state=${ending.status} />`}
      <${Totals} turn=${turn} />
      ${
        onRewind &&
        !isWithdrawn &&
        html`<button class="quiet" onClick=${() => onRewind(turn)}>
        <${Icon} name="rewind" />${rewind ? "Take back" : "Rewind"}
      </button>`
      }
    </footer>`
    }
  </article>`;
}

/** @param {{ turn: Turn }} props */
function Totals({ turn: { id, startedAt, ending } }) {
  if (!ending) return null;
  const { at_ms: endedAt, usage, cost, currency, files = [], more_files: more = 0 } = ending;
  return html`
    ${endedAt && html`<span>${moment(endedAt)}</span>`}
    ${endedAt && startedAt && html`<span>${duration(endedAt - startedAt)}</span>`}
    ${tokens(usage) > 0 && html`<span>${compact(tokens(usage))} tokens</span>`}
    ${cost != null && html`<span>${money(cost, currency)}</span>`}
    ${
      files.length > 0 &&
      html`<a href=${addressWith({ view: "changes", turn: id })}>
      ${counted(files.length + more, "file")} changed
    </a>`
    }`;
}
