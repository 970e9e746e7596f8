// The extensions, beside the one that is open.

/** @import { ExtensionInfo } from "turnhouse" */

import { call } from "../link/connection.js";
import { useQuery } from "../link/query.js";
import { html } from "../parts/html.js";
import { Badge } from "../parts/labels.js";
import { Empty, Loading, Problem } from "../parts/states.js";
import { useRoute } from "../shell/router.js";
import { Extension, FRESHNESS, kindOf } from "./extension.js";

export function Extensions() {
  const { id } = useRoute();
  const { value, error, reload } = useQuery(() => call("extension.list", {}), [], FRESHNESS);
  const [bundled, installed] = [true, false].map(
    (is) => value?.extensions.filter((it) => it.bundled === is) ?? [],
  );

  /** @param {ExtensionInfo} extension */
  const row = (extension) =>
    html`<a key=${extension.id} class="entry" href="/extensions/${extension.id}" aria-current=${extension.id === id} data-item>
      <span class="line"><strong class="clipped grows">${extension.id}</strong><${Badge} state=${extension.state} /></span>
      <span class="line soft">${kindOf(extension)}</span>
    </a>`;

  return html`<div class="split ${id ? "is-open" : ""}">
    <section class="master" aria-label="Extensions">
      <header class="heading"><h1>Extensions</h1></header>
      <div class="entries">
        ${error ? html`<${Problem} error=${error} />` : !value && html`<${Loading} />`}
        ${
          value &&
          html`
          <h2>Installed</h2>
          ${installed.map(row)}
          ${
            !installed.length &&
            html`<p class="hint">
            None yet. Add one with <code>turnhouse ext install</code>, or an MCP server with <code>turnhouse mcp add</code>.
          </p>`
          }
          <h2>Bundled</h2>
          ${bundled.map(row)}`
        }
      </div>
    </section>
    ${
      id
        ? html`<${Extension} key=${id} id=${id} onChange=${reload} />`
        : html`<div class="detail"><${Empty} icon="extensions" title="No extension is open">
          Choose one to see what it may do, how it is faring, and its log.
        <//></div>`
    }
  </div>`;
}
