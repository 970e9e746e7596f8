// The panel for one call to a model, or for one record of any other kind.

/** @import { AuditCall } from "turnhouse" */
/** @import { Column } from "../parts/table.js" */
/** @import { AuditRecord } from "./record.js" */

import { call } from "../link/connection.js";
import { useQuery } from "../link/query.js";
import { Dialog } from "../parts/dialog.js";
import { Folded } from "../parts/folded.js";
import {
  bytes,
  count,
  duration,
  inputTokens,
  moment,
  money,
  path,
  plain,
} from "../parts/format.js";
import { html } from "../parts/html.js";
import { Badge, Facts } from "../parts/labels.js";
import { Loading, Problem } from "../parts/states.js";
import { Table } from "../parts/table.js";
import { revealed } from "../parts/text.js";
import { addressWith, navigate } from "../shell/router.js";
import { asRecord, detailOf, kindOf, modelOf, subjectOf } from "./record.js";
import { outcomeOf } from "./records.js";

/** @type {Column<AuditRecord>[]} */
const RELATED = [
  { name: "Subject", kind: "wide", cell: (record) => html`<code>${subjectOf(record)}</code>` },
  { name: "Outcome", cell: outcomeOf },
  { name: "Detail", kind: "wide soft", cell: detailOf },
];

/** @param {{ callId: string | null, seq: string | null }} props */
export function Details({ callId, seq }) {
  if (!callId && !seq) return null;
  const close = () => navigate(addressWith({ call: null, record: null }));
  return html`<${Dialog} look="drawer" title=${callId ? "Call to a model" : `Record ${seq}`} onClose=${close}>
    ${callId ? html`<${Call} key=${callId} id=${callId} />` : html`<${OneRecord} key=${seq} seq=${Number(seq)} />`}
  <//>`;
}

/** @param {{ seq: number }} props */
function OneRecord({ seq }) {
  const { value, error } = useQuery(async () => {
    const { records } = await call("audit.list", { after: Math.max(0, seq - 1), limit: 1 });
    const record = records.map(asRecord).find((record) => record.seq === seq);
    if (!record) throw new Error("the log has no such record");
    return record;
  }, [seq]);
  if (!value) return error ? html`<${Problem} error=${error} />` : html`<${Loading} />`;
  const rows = [
    ["Event", kindOf(value)],
    ["Time", moment(value.timestamp)],
    ["Subject", subjectOf(value)],
    ["Outcome", outcomeOf(value)],
    ["Detail", detailOf(value)],
    ["Session", sessionLink(value)],
  ];
  return html`<div class="stack"><${Facts} rows=${rows} />${json(value)}</div>`;
}

/** @param {{ id: string }} props */
function Call({ id }) {
  const { value, error } = useQuery(() => call("audit.get", { call_id: id }), [id]);
  if (!value) return error ? html`<${Problem} error=${error} />` : html`<${Loading} />`;
  const { intent, outcome, trust, tools, connections } = value;
  /** @param {string} title @param {unknown[]} records */
  const related = (title, records) =>
    records.length > 0 &&
    html`<section>
      <h3>${title}</h3>
      <div class="card scrolls">
        <${Table} label=${title} columns=${RELATED} rows=${records} keyOf=${(/** @type {AuditRecord} */ it) => it.seq} />
      </div>
    </section>`;
  return html`<div class="stack">
    <${Facts} rows=${facts(asRecord(outcome ?? intent), asRecord(intent ?? outcome).timestamp)} />
    ${related("Its turn's tool calls", tools)}
    ${related("Connections", connections)}
    ${related("The last change to its plugin's trust", trust ? [trust] : [])}
    <section><h3>The request</h3>${request(value)}</section>
    <${Folded} look="note" summary="Its records, as they stand in the log"
      body=${() => [intent, outcome].filter(Boolean).map(json)} />
  </div>`;
}

/** @param {AuditRecord} record An outcome has all that its intent has. @param {string} sentAt */
function facts(record, sentAt) {
  const { caller, usage, cost, outcome, request_bytes: size, first_event_ms: firstMs } = record;
  const cached = usage?.cache_read_input_tokens
    ? ` (${count(usage.cache_read_input_tokens)} cached)`
    : "";
  const firstEvent =
    firstMs === undefined ? "" : `, with the first event after ${duration(firstMs)}`;
  return [
    ["Model", html`<code>${modelOf(record)}</code>`],
    ["Outcome", html`<${Badge} state=${outcome ?? "running"} /> ${record.error_class}`],
    ["Time", html`<time title=${sentAt}>${moment(sentAt)}</time>`],
    ["Took", outcome && outcome !== "blocked" && duration(record.duration_ms) + firstEvent],
    ["To", [record.destination, record.proxy].filter(Boolean).join(" through ")],
    ["Size", size !== undefined && bytes(size)],
    [
      "Tokens",
      usage && `${count(inputTokens(usage))} in${cached}, ${count(usage.output_tokens ?? 0)} out`,
    ],
    [
      "Cost",
      cost !== undefined && `${money(cost, record.currency)}, priced by the ${record.cost_source}`,
    ],
    ["Went without", record.losses?.join(", ")],
    [
      "For",
      caller && [`${caller.user}@${caller.machine}`, caller.client].filter(Boolean).join(", "),
    ],
    ["Key", caller?.key],
    ["Project", caller?.project && path(caller.project)],
    ["Session", sessionLink(record)],
    ["Call", html`<code>${record.call_id}</code>`],
    ["Provider's id", record.request_id && html`<code>${record.request_id}</code>`],
    ["Digest", record.request_digest && html`<code>${record.request_digest}</code>`],
  ];
}

/** @param {AuditCall} call */
function request({ request, request_verified: isVerified, request_error: error, intent }) {
  if (error)
    return html`<${Problem} error=${{ message: `the copy of the request cannot be read: ${error}` }} />`;
  if (!request) {
    return html`<p class="soft">
      There is no copy. To keep one of each request, set <code>capture = true</code> under <code>[audit]</code>.
    </p>`;
  }
  const summary = intent
    ? "The copy of what was sent"
    : "The copy of what was refused, and not sent";
  return html`
    ${!isVerified && html`<${Problem} error=${{ message: "this copy does not match the log's digest" }} />`}
    <${Folded} look="note" summary=${isVerified ? `${summary}. It matches its digest.` : summary} body=${() => json(request)} />`;
}

/** @param {AuditRecord} record */
const sessionLink = ({ session_id: id }) =>
  id && html`<a href="/sessions/${id}"><code>${id}</code></a>`;

/** @param {unknown} value */
const json = (value) => html`<pre class="block">${revealed(plain(value))}</pre>`;
