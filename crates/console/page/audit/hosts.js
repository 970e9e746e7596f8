// Where data has gone: each host, for each plugin and project.

/** @import { AuditFilter, HostReached } from "turnhouse" */
/** @import { Column } from "../parts/table.js" */

import { call } from "../link/connection.js";
import { useQuery } from "../link/query.js";
import { bytes, count, NONE, path } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Ago, Badge } from "../parts/labels.js";
import { Problem } from "../parts/states.js";
import { Table } from "../parts/table.js";
import { addressWith } from "../shell/router.js";
import { Indexing, NoRecords } from "./records.js";

const MAX_ROWS = 500;

/** @param {number} number @param {(number: number) => string} format */
const ifAny = (number, format) =>
  number ? format(number) : html`<span class="soft">${NONE}</span>`;

/** @type {Column<HostReached>[]} */
const COLUMNS = [
  { name: "Host", kind: "wide", cell: ({ host }) => html`<code title=${host}>${host}</code>` },
  {
    name: "Reached by",
    cell: ({ plugin }) => plugin ?? html`<span class="soft">a command</span>`,
  },
  {
    name: "Project",
    kind: "wide minor",
    cell: ({ project }) => (project ? path(project) : html`<span class="soft">${NONE}</span>`),
  },
  { name: "Calls", kind: "figure", cell: (row) => ifAny(row.calls, count) },
  { name: "Their size", kind: "figure minor", cell: (row) => ifAny(row.request_bytes, bytes) },
  { name: "Connections", kind: "figure minor", cell: (row) => ifAny(row.connections, count) },
  { name: "Sent", kind: "figure minor", cell: (row) => ifAny(row.sent_bytes, bytes) },
  { name: "Received", kind: "figure minor", cell: (row) => ifAny(row.received_bytes, bytes) },
  {
    name: "Refused",
    kind: "figure",
    cell: ({ refusals }) =>
      refusals ? html`<${Badge} state="deny">${count(refusals)}<//>` : ifAny(0, count),
  },
  { name: "Last", kind: "figure soft minor", cell: (row) => html`<${Ago} when=${row.last_at} />` },
];

/** @param {{ filter: AuditFilter }} props */
export function Hosts({ filter }) {
  const { value, error, isStale } = useQuery(() => call("audit.hosts", { filter }), [filter], {
    everyMs: 15_000,
  });
  if (error) return html`<${Problem} error=${error} />`;
  if (!value) return html`<${Indexing} />`;
  if (!value.hosts.length) return html`<${NoRecords} filter=${filter} what="hosts" />`;

  const newest = value.hosts.toSorted((a, b) => b.last_at.localeCompare(a.last_at));
  const shown = new Set(newest.slice(0, MAX_ROWS));
  /** @param {HostReached} row */
  const hrefOf = ({ host, plugin, project }) => addressWith({ view: null, host, plugin, project });
  return html`<div aria-busy=${isStale}>
    <${Table} label="Hosts" columns=${COLUMNS} rows=${value.hosts.filter((row) => shown.has(row))} hrefOf=${hrefOf} keyOf=${hrefOf} />
    <p class="hint">
      ${newest.length > MAX_ROWS && `These are the latest ${MAX_ROWS} of ${count(newest.length)}; filter to see others. `}
      Calls go to a model's endpoint, and connections go out of a sandbox through the proxy.
      A program that may use the network directly leaves no record of where it went.
    </p>
  </div>`;
}
