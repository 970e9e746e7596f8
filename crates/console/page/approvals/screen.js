// One inbox for the requests of all sessions.

import { answersForAll, approvals } from "../link/activity.js";
import { useCell } from "../parts/cell.js";
import { html } from "../parts/html.js";
import { Empty, Loading } from "../parts/states.js";
import { useWaitingJobs } from "../team/waiting.js";
import { Request } from "./request.js";

/** Each may have a long diff. The rest move up as these are answered. */
const SHOWN = 30;

export function Approvals() {
  const waiting = useCell(approvals);
  const jobs = useWaitingJobs();
  const isForAll = useCell(answersForAll);
  return html`
    <header class="heading">
      <h1>Approvals</h1>
      <label class="check" title="If this is off, a call that has nobody else to ask is denied at once.">
        <input type="checkbox" checked=${isForAll} onChange=${() => answersForAll.set(!isForAll)} />
        Have every session wait for me
      </label>
    </header>
    <div class="page">
      ${!waiting && html`<${Loading} />`}
      ${
        waiting?.length === 0 &&
        !jobs &&
        html`<${Empty} icon="approvals" title="Nothing is waiting for you">
        ${"When a model wants to change a file, run a command or reach a new host, it asks here. "}
        ${
          isForAll
            ? "While this page is open, even a turn with no terminal waits for your answer."
            : "A turn with no terminal is denied at once, unless you have every session wait for you."
        }
      <//>`
      }
      <div class="column stack">
        ${jobs && html`<p class="hint"><a href="/team">Jobs of the team that wait for an answer: ${jobs}</a></p>`}
        ${waiting
          ?.slice(0, SHOWN)
          .map(
            (request) =>
              html`<${Request} key=${request.approval_id} request=${request} showsSession />`,
          )}
        ${
          waiting &&
          waiting.length > SHOWN &&
          html`<p class="hint">
          ${waiting.length - SHOWN} more are waiting behind these.
        </p>`
        }
      </div>
    </div>`;
}
