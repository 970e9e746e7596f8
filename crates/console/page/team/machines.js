/** @import { Column } from "../parts/table.js" */
/** @import { Machine } from "./api.js" */

import { count } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Ago, Badge } from "../parts/labels.js";
import { Table } from "../parts/table.js";

/** @type {Column<Machine>[]} */
const COLUMNS = [
  { name: "Machine", kind: "wide", cell: ({ name }) => name },
  { name: "State", cell: ({ state }) => html`<${Badge} state=${state} />` },
  { name: "Jobs", cell: load },
  {
    name: "Labels",
    kind: "wide soft minor",
    cell: ({ workers }) => [...new Set(workers.flatMap(({ labels }) => labels))].join(", "),
  },
  { name: "Version", kind: "soft minor", cell: ({ version }) => version },
  { name: "Audit records", kind: "figure minor", cell: ({ records }) => count(records) },
  {
    name: "Seen",
    kind: "figure soft minor",
    cell: ({ seen_at_ms: when }) => (when ? html`<${Ago} when=${when} />` : "never"),
  },
];

/** @param {Machine} machine */
function load({ running, workers }) {
  const slots = workers.reduce((sum, worker) => sum + worker.slots, 0);
  if (!slots) return html`<span class="soft">no worker</span>`;
  return `${running} of ${slots}${workers.some(({ draining }) => draining) ? ", draining" : ""}`;
}

/** @param {{ machines: Machine[] }} props */
export const Machines = ({ machines }) => html`<section class="card scrolls">
  <header><h2>Machines</h2></header>
  <${Table} label="Machines" columns=${COLUMNS} rows=${machines} keyOf=${(/** @type {Machine} */ it) => it.name} />
</section>`;
