// The sessions, beside the one that is open.

import { html } from "../parts/html.js";
import { Empty } from "../parts/states.js";
import { useRoute } from "../shell/router.js";
import { SessionList } from "./list.js";
import { Session } from "./session.js";

export function Sessions() {
  const { id } = useRoute();
  return html`<div class="split ${id ? "is-open" : ""}">
    <${SessionList} openId=${id} />
    ${
      id
        ? html`<${Session} key=${id} id=${id} />`
        : html`<div class="detail"><${Empty} icon="sessions" title="No session is open">
          Choose one to read it, see what it changed, or go on with it.
        <//></div>`
    }
  </div>`;
}
