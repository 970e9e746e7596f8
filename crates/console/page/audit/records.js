/** @import { AuditFilter } from "turnhouse" */
/** @import { Column } from "../parts/table.js" */
/** @import { AuditRecord } from "./record.js" */

import { call } from "../link/connection.js";
import { usePages } from "../link/pages.js";
import { folderName, moment, path } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Badge } from "../parts/labels.js";
import { Empty, Loading, More, Problem } from "../parts/states.js";
import { Table } from "../parts/table.js";
import { addressWith } from "../shell/router.js";
import { isFiltered, unfiltered } from "./filters.js";
import { asRecord, detailOf, kindOf, subjectOf } from "./record.js";

const PAGE = 100;

/** @param {AuditRecord} record */
export function outcomeOf({ event, outcome, decision }) {
  const state = event === "provider_intent" ? "sent" : (outcome ?? decision);
  return state && html`<${Badge} state=${state} />`;
}

/** @type {Column<AuditRecord>[]} */
const COLUMNS = [
  {
    name: "Time",
    kind: "soft",
    cell: ({ timestamp }) => html`<time title=${timestamp}>${moment(timestamp)}</time>`,
  },
  { name: "Event", kind: "minor", cell: kindOf },
  {
    name: "Subject",
    kind: "wide",
    cell: (record) => html`<code title=${subjectOf(record)}>${subjectOf(record)}</code>`,
  },
  { name: "Outcome", cell: outcomeOf },
  { name: "Detail", kind: "wide soft minor", cell: detailOf },
  {
    name: "Project",
    kind: "soft minor",
    cell: ({ caller }) =>
      caller?.project &&
      html`<span title=${path(caller.project)}>${folderName(caller.project)}</span>`,
  },
  { name: "Record", kind: "figure soft minor", cell: ({ seq }) => seq },
];

/** Newest first. A call to a model opens in full, and any other record as it stands. @param {{ filter: AuditFilter }} props */
export function Records({ filter }) {
  const { items, error, isStale, more } = usePages(
    async (after) => {
      const { records, next } = await call("audit.list", {
        filter,
        after,
        newest_first: true,
        limit: PAGE,
      });
      return { items: records.map(asRecord), next };
    },
    (record) => record.seq,
    [filter],
    { onChange: true, everyMs: 5000 },
  );
  if (error) return html`<${Problem} error=${error} />`;
  if (!items.length)
    return isStale ? html`<${Indexing} />` : html`<${NoRecords} filter=${filter} what="records" />`;

  /** @param {AuditRecord} record */
  const hrefOf = ({ model_id, call_id, seq }) =>
    addressWith(model_id ? { call: call_id } : { record: seq });
  return html`<div aria-busy=${isStale}>
    <${Table} label="Records" columns=${COLUMNS} rows=${items} hrefOf=${hrefOf}
      keyOf=${(/** @type {AuditRecord} */ record) => record.seq} />
    ${more && html`<${More} load=${more} />`}
  </div>`;
}

export const Indexing = () =>
  html`<${Loading}>Reading the audit log. The first time, it is indexed.<//>`;

/** @param {{ filter: AuditFilter, what: string }} props */
export const NoRecords = ({ filter, what }) =>
  isFiltered(filter)
    ? html`<${Empty} icon="search" title="No ${what} pass these filters">
        Widen them, or <a href=${unfiltered()}>clear them</a>.
      <//>`
    : html`<${Empty} icon="audit" title="No ${what} yet" command='turnhouse run "Say hello"'>
        Each call to a model, each tool call and each connection is on record before it is made. Make one:
      <//>`;
