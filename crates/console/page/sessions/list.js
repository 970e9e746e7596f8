/** @import { SessionInfo } from "turnhouse" */

import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { active, approvals } from "../link/activity.js";
import { call } from "../link/connection.js";
import { usePages } from "../link/pages.js";
import { useCell } from "../parts/cell.js";
import { Choices } from "../parts/choices.js";
import { folderName, path } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Icon } from "../parts/icons.js";
import { Ago, Badge, Dot } from "../parts/labels.js";
import { Empty, Loading, More, Problem } from "../parts/states.js";
import { addressWith, navigate, useRoute } from "../shell/router.js";

const PAGE = 50;
/** A search reads every session, so it goes in steps: results show as they are found, and typing ends it. */
const SEARCH_STEP_MS = 150;
const TYPING_PAUSE_MS = 200;

/** @param {{ openId?: string }} props */
export function SessionList({ openId }) {
  const { params } = useRoute();
  const query = params.get("q")?.trim() || undefined;
  const onlyActive = params.get("show") === "active";
  const { items, error, isStale, more } = usePages(
    async (after) => {
      const asked = { query, active: onlyActive, after, limit: PAGE, within_ms: SEARCH_STEP_MS };
      const { sessions, next } = await call("session.list", asked);
      return { items: sessions, next };
    },
    (session) => session.session_id,
    [query, onlyActive],
    { onChange: !query },
  );
  const running = new Set(useCell(active)?.sessions.map((session) => session.session_id));
  const waiting = new Set(useCell(approvals)?.map((request) => request.session_id));

  /** @param {SessionInfo} session */
  const row = ({
    session_id: id,
    title,
    cwd,
    workspace,
    model,
    parent_id,
    profile,
    used_at,
    created_at,
  }) =>
    html`<a key=${id} class="entry" href=${addressWith({}, `/sessions/${id}`)} aria-current=${id === openId} data-item>
      <span class="line">
        ${running.has(id) && html`<${Dot} state=${waiting.has(id) ? "waiting" : "running"} />`}
        <strong class="clipped grows">${title || "Untitled"}</strong>
        <span class="soft"><${Ago} when=${used_at ?? created_at} /></span>
      </span>
      <span class="line soft">
        ${parent_id && html`<${Badge} state="agent">${profile ?? "agent"}<//>`}
        <span class="clipped" title=${path(cwd)}>${workspace ?? folderName(cwd)}</span>
        <span class="clipped grows" title=${model}>${model?.split(":").slice(2).join(":")}</span>
      </span>
    </a>`;

  return html`<section class="master" aria-label="Sessions">
    <header class="heading">
      <h1>Sessions</h1>
      <${Choices} label="Show" param="show" chosen=${onlyActive ? "active" : ""}
        options=${[["", "All"], ["active", "Running"]]} />
    </header>
    <${Search} query=${params.get("q") ?? ""} />
    <div class="entries" aria-busy=${isStale}>
      ${error && html`<${Problem} error=${error} />`}
      ${items.map(row)}
      ${more && html`<${More} load=${more}>${query ? "Searching older sessions…" : undefined}<//>`}
      ${!items.length && !more && !error && (isStale ? html`<${Loading} />` : nothing(query, onlyActive))}
    </div>
  </section>`;
}

/** @param {{ query: string }} props */
function Search({ query }) {
  const [typed, setTyped] = useState(query);
  useLayoutEffect(() => setTyped(query), [query]);
  useEffect(() => {
    if (typed === query) return;
    const timer = setTimeout(
      () => navigate(addressWith({ q: typed }), { replace: true }),
      TYPING_PAUSE_MS,
    );
    return () => clearTimeout(timer);
  }, [typed, query]);
  /** @param {{ currentTarget: HTMLInputElement }} event */
  const type = (event) => setTyped(event.currentTarget.value);
  return html`<label class="search">
    <${Icon} name="search" />
    <input type="search" aria-label="Search" placeholder="Search titles, prompts and replies" data-key="/"
      value=${typed} onInput=${type} />
  </label>`;
}

/** @param {string | undefined} query @param {boolean} onlyActive */
function nothing(query, onlyActive) {
  if (query) {
    return html`<${Empty} icon="search" title="No session has those words">Each word has to occur. Try fewer.<//>`;
  }
  if (onlyActive) {
    return html`<${Empty} icon="sessions" title="Nothing is running">
      Open one of <a href="/sessions">all sessions</a>, and give it a prompt.
    <//>`;
  }
  return html`<${Empty} icon="sessions" title="No sessions yet" command="turnhouse chat">
    Start one in a project's folder, and it shows here at once:
  <//>`;
}
