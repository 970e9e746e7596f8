/** @import { Screen } from "./screens.js" */

import { active, approvals } from "../link/activity.js";
import { greeting, link } from "../link/connection.js";
import { useCell } from "../parts/cell.js";
import { html } from "../parts/html.js";
import { Icon } from "../parts/icons.js";
import { Dot } from "../parts/labels.js";
import { useWaitingJobs } from "../team/waiting.js";
import { isHelpOpen } from "./shortcuts.js";
import { nextTheme, theme } from "./theme.js";

/** @param {{ screens: Screen[], current?: Screen }} props */
export function Navigation({ screens, current }) {
  const isOpen = useCell(link).state === "open";
  const version = useCell(greeting)?.version;
  const running = useCell(active);
  /** @type {Record<string, string | number | undefined>} */
  const counts = {
    approvals: useCell(approvals)?.length,
    team: useWaitingJobs(),
    sessions: running?.isPartial ? `${running.sessions.length}+` : running?.sessions.length,
  };
  const themeLabel = `Theme: ${useCell(theme)}`;
  return html`<aside class="navigation">
    <div class="brand"><img src="/icon.svg" alt="" /><span>Turnhouse</span></div>
    <nav aria-label="Screens">
      ${screens.map(
        ({
          path,
          name,
          icon,
        }) => html`<a href="/${path}" title=${name} aria-current=${path === current?.path && "page"}>
          <${Icon} name=${icon} />
          <span class="name">${name}</span>
          ${counts[path] ? html`<span class="count of-${path}">${counts[path]}</span>` : null}
        </a>`,
      )}
    </nav>
    <footer>
      <span class="connection" title=${version && `Turnhouse ${version}`}>
        <${Dot} state=${isOpen ? "ok" : "waiting"} />
        <span class="name">${isOpen ? "Connected" : "Connecting…"}</span>
      </span>
      <button class="quiet" aria-label=${themeLabel} title=${themeLabel} onClick=${nextTheme}>
        <${Icon} name="theme" />
      </button>
      <button class="quiet minor" aria-label="Keys" title="Keys" onClick=${() => isHelpOpen.set(true)}>
        <${Icon} name="keys" />
      </button>
    </footer>
  </aside>`;
}
