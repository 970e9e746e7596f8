/** @import { SessionInfo } from "turnhouse" */

import { active, approvals } from "../link/activity.js";
import { useCell } from "../parts/cell.js";
import { counted, folderName, path } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Badge, Dot } from "../parts/labels.js";
import { Loading } from "../parts/states.js";

const SHOWN = 6;

/** The sessions that have a turn under way. Those that wait for the user come first. */
export function Running() {
  const running = useCell(active);
  const waiting = new Set(useCell(approvals)?.map((request) => request.session_id));
  /** @param {SessionInfo} session */
  const waits = (session) => waiting.has(session.session_id);
  const sessions = running?.sessions.toSorted((a, b) => Number(waits(b)) - Number(waits(a))) ?? [];

  /** @param {SessionInfo} session */
  const row = (session) => {
    const queued = session.active_turns.length - 1;
    return html`<a key=${session.session_id} class="row" href="/sessions/${session.session_id}" data-item>
      <${Dot} state=${waits(session) ? "waiting" : "running"} />
      <span class="clipped grows">${session.title || "Untitled"}</span>
      ${waits(session) && html`<${Badge} state="waiting">needs you<//>`}
      ${session.parent_id && html`<${Badge} state="agent" />`}
      ${queued > 0 && html`<${Badge} state="queued">${queued} queued<//>`}
      <span class="soft clipped minor">${session.model}</span>
      <span class="soft clipped" title=${path(session.cwd)}>${session.workspace ?? folderName(session.cwd)}</span>
    </a>`;
  };
  return html`<section class="card" aria-label="Running now">
    <header>
      <h2>Running now</h2>
      ${
        sessions.length > SHOWN &&
        html`<a href="/sessions?show=active">
        ${running?.isPartial ? "Over" : "All"} ${counted(sessions.length, "session")}
      </a>`
      }
    </header>
    ${!running && html`<${Loading} />`}
    ${
      running &&
      !sessions.length &&
      html`<p class="hint">
      Nothing is running. Start a turn with <code>turnhouse run</code> or <code>turnhouse chat</code>,
      or go on with one of your <a href="/sessions">sessions</a>.
    </p>`
    }
    ${sessions.slice(0, SHOWN).map(row)}
  </section>`;
}
