// One extension: what it may do, how it is faring, and its log.

/** @import { ExtensionDetails, ExtensionInfo, ToolInfo } from "turnhouse" */
/** @import { Column } from "../parts/table.js" */

import { call } from "../link/connection.js";
import { useQuery } from "../link/query.js";
import { count, duration, moment, NONE, path } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Icon } from "../parts/icons.js";
import { Badge, Facts } from "../parts/labels.js";
import { Loading, Problem } from "../parts/states.js";
import { Table } from "../parts/table.js";
import { revealed } from "../parts/text.js";
import { addressOf } from "../shell/router.js";
import { Actions } from "./actions.js";

/** No event says that an extension has started, stopped or written to its log. */
export const FRESHNESS = { onChange: true, everyMs: 3000 };

/** @type {Column<ToolInfo>[]} */
const TOOL_COLUMNS = [
  {
    name: "Tool",
    kind: "wide",
    cell: ({ name, description }) => html`<code title=${description}>${name}</code>`,
  },
  { name: "Calls", kind: "figure", cell: ({ health }) => count(health?.calls ?? 0) },
  {
    name: "Succeeded",
    kind: "figure",
    cell: ({ health }) =>
      health?.calls ? `${Math.round(100 * (health.success_rate ?? 0))}%` : NONE,
  },
  {
    name: "Mean",
    kind: "figure minor",
    cell: ({ health }) => (health?.calls ? duration(health.mean_latency_ms) : NONE),
  },
  { name: "Breaker", kind: "minor", cell: ({ health }) => health?.breaker.replace("_", " ") },
];

/** @param {ExtensionInfo} extension */
export function kindOf({ bundled, mcp, sandboxed, error }) {
  const kind = bundled ? "Provider" : mcp ? "MCP server" : "Extension";
  // One that cannot start has no sandbox to speak of.
  return error && !sandboxed ? kind : `${kind}, ${sandboxed ? "sandboxed" : "not sandboxed"}`;
}

/** @param {{ id: string, onChange: () => void }} props */
export function Extension({ id, onChange }) {
  const { value, error, reload } = useQuery(() => load(id), [id], FRESHNESS);
  const refresh = () => {
    reload();
    onChange();
  };
  return html`<section class="detail" aria-label="Extension">
    <header class="heading">
      <a class="button quiet narrow-only" aria-label="All extensions" href="/extensions"><${Icon} name="back" /></a>
      <h2 class="clipped">${id}</h2>
      ${value && html`<${Badge} state=${value.details.state} />`}
      <span class="grows" />
      ${value && html`<${Actions} extension=${value.details} onChange=${refresh} />`}
    </header>
    <div class="page"><div class="column stack">
      ${error ? html`<${Problem} error=${error} />` : !value && html`<${Loading} />`}
      ${
        value &&
        html`
        ${value.details.error && html`<${Problem} error=${{ message: value.details.error }} />`}
        <${Grant} extension=${value.details} />
        <${Health} extension=${value.details} tools=${value.tools} />
        <${Log} extension=${value.details} />`
      }
    </div></div>
  </section>`;
}

/** @param {string} id */
async function load(id) {
  const details = await call("extension.get", { id });
  // Asking for the tools of one that is not running could start it.
  if (details.state !== "running" || !details.tools.length) return { details, tools: [] };
  const names = details.tools.map((tool) => `${id}_${tool}`.replace(/[^\w-]/g, "_"));
  const { tools } = await call("tool.list", { names });
  return { details, tools: tools.filter((tool) => tool.extension === id) };
}

/** @param {{ extension: ExtensionDetails }} props */
function Grant({ extension: { id, bundled, granted, folder } }) {
  const rows = granted && [
    ["Granted", granted.at && moment(granted.at)],
    ["Version", granted.version],
    ["From", granted.from],
    ["Folder", folder && path(folder)],
    [
      "Pinned to",
      granted.digest === "unpinned"
        ? "nothing: any change to its files runs unasked"
        : html`<code>${granted.digest}</code>`,
    ],
  ];
  return html`<section class="card" aria-label="What it may do">
    <header>
      <h3 class="grows">What it may do</h3>
      <a href=${addressOf("/audit", { view: "hosts", plugin: id })}>Hosts that it reached</a>
    </header>
    ${bundled && html`<p class="hint">It is part of Turnhouse, and needs no grant. It sees what is sent to its models.</p>`}
    ${
      !bundled &&
      !granted &&
      html`<p class="hint">
      Nothing. Granting stays on the command line: <code>turnhouse trust grant ${id}</code> shows what it asks for.
    </p>`
    }
    ${
      granted &&
      html`
      <ul class="terms">${granted.may.map((term) => html`<li>${revealed(term)}</li>`)}</ul>
      <${Facts} rows=${rows} />`
    }
  </section>`;
}

/** @param {{ extension: ExtensionDetails, tools: ToolInfo[] }} props */
function Health({ extension, tools }) {
  const { id, pid, starts, last_failure: failure, stray_output: stray, denial } = extension;
  const advice = html`<pre>${denial}</pre>
    <span class="soft">If that should be allowed, widen it with <code>turnhouse trust grant ${id}</code>.</span>`;
  const rows = [
    ["Process", pid ? `pid ${pid}` : "none now"],
    ["Starts", `${count(starts)}, since the daemon started`],
    ["Providers", extension.providers.join(", ")],
    // A long name is shortened for models, and so is not found above.
    ["Tools", tools.length < extension.tools.length && extension.tools.join(", ")],
    ["Commands", extension.commands.join(", ")],
    [
      "Last fault",
      failure && failure.message !== extension.error && html`<pre>${failure.message}</pre>`,
    ],
    ["On its stdout", stray && html`<pre>${stray}</pre>`],
    ["Sandbox denied", denial && advice],
  ];
  return html`<section class="card" aria-label="Health">
    <header>
      <h3 class="grows">Health</h3>
      <a href=${addressOf("/audit", { plugin: id })}>Audit records</a>
    </header>
    <${Facts} rows=${rows} />
    ${
      tools.length > 0 &&
      html`<${Table} label="Tools" columns=${TOOL_COLUMNS} rows=${tools}
      keyOf=${(/** @type {ToolInfo} */ tool) => tool.name} />`
    }
  </section>`;
}

/** @param {{ extension: ExtensionDetails }} props */
const Log = ({ extension: { log } }) => html`<section class="card" aria-label="Log">
  <header><h3>Log</h3></header>
  ${
    log
      ? html`<div class="log" tabindex="0"><pre>${revealed(log)}</pre></div>`
      : html`<p class="hint">It has not run since the daemon started.</p>`
  }
</section>`;
