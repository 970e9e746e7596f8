// One session: what it is, its three views, and the place to answer and prompt it.

/** @import { SessionPage } from "turnhouse" */

import { useState } from "preact/hooks";
import { Request } from "../approvals/request.js";
import { approvals } from "../link/activity.js";
import { call } from "../link/connection.js";
import { useQuery } from "../link/query.js";
import { useCell } from "../parts/cell.js";
import { Choices } from "../parts/choices.js";
import { compact, costs, path, tokens } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Icon } from "../parts/icons.js";
import { Empty, Loading, Problem } from "../parts/states.js";
import { addressOf, addressWith, useRoute } from "../shell/router.js";
import { Changes } from "./changes.js";
import { Composer } from "./composer.js";
import { useConversation } from "./conversation.js";
import { Scroller } from "./scroller.js";
import { TimeLine } from "./time_line.js";
import { Transcript } from "./transcript.js";

/** A long session opens at its end, with so many of its events. */
const FIRST_EVENTS = 400;
/** Past any message, so that `session.get` gives only what the session is. */
const NO_MESSAGES = Number.MAX_SAFE_INTEGER;
const MODES = { ask: "asks first", auto: "runs unasked", read_only: "read-only" };

/** @param {{ id: string }} props */
export function Session({ id }) {
  const load = () => call("session.get", { session_id: id, after: NO_MESSAGES });
  const { value: session, error } = useQuery(load, [id], { onChange: true });
  return html`<section class="detail session" aria-label="Session">
    <header class="heading">
      <a class="button quiet narrow-only" aria-label="All sessions" href=${addressWith({}, "/sessions")}>
        <${Icon} name="back" />
      </a>
      <h2 class="clipped grows">${session ? session.title || "Untitled" : "Session"}</h2>
      <${Choices} label="View" param="view" chosen=${useRoute().params.get("view") ?? ""}
        options=${[["", "Transcript"], ["time", "Time line"], ["changes", "Changes"]]} />
    </header>
    ${error && html`<div class="page"><${Problem} error=${error} /></div>`}
    ${session ? html`<${About} session=${session} /><${Body} session=${session} />` : !error && html`<${Loading} />`}
  </section>`;
}

/** @param {{ session: SessionPage }} props */
const About = ({ session }) => html`<p class="about soft">
  <span>${session.workspace ?? path(session.cwd)}</span>
  ${session.model && html`<span>${session.model}</span>`}
  <span>${MODES[session.approval ?? "ask"]}</span>
  ${tokens(session.usage ?? {}) > 0 && html`<span>${compact(tokens(session.usage ?? {}))} tokens</span>`}
  ${session.costs && html`<span>${costs(session.costs)}</span>`}
  ${session.parent_id && html`<a href="/sessions/${session.parent_id}">Its parent</a>`}
  <a href=${addressOf("/audit", { session: session.session_id })}>Audit records</a>
</p>`;

/** @param {{ session: SessionPage }} props */
function Body({ session: { session_id: id, last_seq: lastSeq } }) {
  const view = useRoute().params.get("view");
  const [after, setAfter] = useState(Math.max(0, lastSeq - FIRST_EVENTS));
  const { conversation, error } = useConversation(id, after);
  const { turns, running } = conversation;
  const showEarlier = () => setAfter(Math.max(0, after - 2 * (conversation.lastSeq - after)));

  // A child agent's requests are in this session's events too.
  const asked = new Set(running?.entries.map((entry) => entry.kind === "approval" && entry.id));
  const waiting = useCell(approvals)?.filter((request) => asked.has(request.approval_id));
  const requests = waiting?.map(
    (request) => html`<${Request} key=${request.approval_id} request=${request} />`,
  );
  const View = view === "time" ? TimeLine : Transcript;

  return html`
    ${
      view === "changes"
        ? html`<div class="page"><div class="column stack">
          ${requests}
          <${Changes} sessionId=${id} conversation=${conversation} />
        </div></div>`
        : html`<${Scroller} key=${view}>
          ${!conversation.isWhole && html`<button class="earlier" onClick=${showEarlier}>Show earlier</button>`}
          ${!lastSeq && !turns.length && html`<${Empty} icon="sessions" title="No turns yet">Write its first prompt below.<//>`}
          <${View} sessionId=${id} conversation=${conversation} />
          ${requests}
          ${error && html`<${Problem} error=${error} />`}
        <//>`
    }
    <${Composer} sessionId=${id} running=${running} />`;
}
