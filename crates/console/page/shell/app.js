// What surrounds every screen.

/** @import { Children } from "../parts/html.js" */

import { useEffect, useErrorBoundary } from "preact/hooks";
import { approvals } from "../link/activity.js";
import { connect, greeting, link } from "../link/connection.js";
import { useCell } from "../parts/cell.js";
import { sentence } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Empty, Problem } from "../parts/states.js";
import { withCode } from "../parts/text.js";
import { Navigation } from "./navigation.js";
import { useRoute } from "./router.js";
import { SCREENS, SCREENS_ALONE } from "./screens.js";
import { Shortcuts } from "./shortcuts.js";
import { Toasts } from "./toasts.js";

export function App() {
  const route = useRoute();
  const connection = useCell(link);
  const waiting = useCell(approvals)?.length;
  const screen = SCREENS.find(({ path }) => path === route.screen);
  const offered = useCell(greeting)?.has_team ? SCREENS : SCREENS_ALONE;

  useEffect(() => {
    document.title = `${waiting ? `(${waiting}) ` : ""}${screen?.name ?? "Not found"} · Turnhouse`;
  }, [screen, waiting]);

  if (connection.state === "signed_out") {
    return html`<main class="door">
      <img src="/icon.svg" alt="" />
      <h1>Not signed in</h1>
      <p>${withCode(sentence(connection.why))}</p>
    </main>`;
  }
  return html`<div class="app">
    <${Navigation} screens=${offered} current=${screen} />
    <main>
      ${
        "why" in connection &&
        html`<div class="banner" role="status">
        <span>${withCode(sentence(connection.why))}</span>
        ${connection.state === "no_daemon" && html`<button onClick=${() => connect({ start: true })}>Start it</button>`}
      </div>`
      }
      <${Boundary} key=${route.screen}>
        ${
          screen
            ? html`<${screen.View} />`
            : html`<${Empty} icon="search" title="There is no such page">
          Go to the <a href="/">overview</a>.
        <//>`
        }
      <//>
    </main>
    <${Shortcuts} screens=${offered} />
    <${Toasts} />
  </div>`;
}

/** A fault in one screen leaves the others in reach. @param {{ children: Children }} props */
function Boundary({ children }) {
  const [error] = useErrorBoundary((error) => reportError(error));
  if (!error) return children;
  const failure = { message: "this screen has failed; reload the page", detail: String(error) };
  return html`<div class="page"><${Problem} error=${failure} /></div>`;
}
