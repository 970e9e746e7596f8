// Spending, tokens, latency and refusals: a chart of each by day, and a table of them all.

/** @import { Summary, SummaryRow } from "turnhouse" */
/** @import { Column } from "../parts/table.js" */
/** @import { Split } from "./series.js" */

import { call } from "../link/connection.js";
import { useQuery } from "../link/query.js";
import { Choices } from "../parts/choices.js";
import * as format from "../parts/format.js";
import { html } from "../parts/html.js";
import { Empty, Loading, Problem } from "../parts/states.js";
import { Table } from "../parts/table.js";
import { addressOf, useRoute } from "../shell/router.js";
import { Measures } from "./measures.js";
import { colorOf, lastDays, nameOf, ranked } from "./series.js";

/** @typedef {{ days: string[], split: Split, daily: Summary, totals: SummaryRow[] }} Report */

const SPLITS = /** @type {const} */ (["model", "project", "day"]);
const SPANS = [7, 30, 90];
const MAX_ROWS = 100;

export function Usage() {
  const { params } = useRoute();
  const split = SPLITS.find((it) => it === params.get("by")) ?? "model";
  const span = SPANS.find((it) => String(it) === params.get("days")) ?? 30;
  // A call through the gateway is in no session, so no event announces it.
  const freshness = { onChange: true, everyMs: 15_000, pauseMs: 1500 };
  const { value, error, isStale } = useQuery(() => load(span, split), [span, split], freshness);

  return html`<section class="stack" aria-label="Usage" aria-busy=${isStale}>
    <header class="toolbar">
      <h2>Usage</h2>
      <${Choices} label="Split by" param="by" chosen=${split}
        options=${[["model", "By model"], ["project", "By project"], ["day", "By day"]]} />
      <${Choices} label="Period" param="days" chosen=${String(span)}
        options=${SPANS.map((days) => [String(days), `${days} days`])} />
    </header>
    ${error && html`<${Problem} error=${error} />`}
    ${!error && !value && html`<${Loading}>Adding up the audit log. The first time, it is indexed.<//>`}
    ${
      value?.totals.length === 0 &&
      html`<div class="card">
      <${Empty} icon="overview" title="No calls in the last ${value.days.length} days" command='turnhouse run "Say hello"'>
        Each call to a model is counted here, with its cost, tokens and latency. Make one:
      <//>
    </div>`
    }
    ${value?.totals.length ? html`<${Measures} report=${value} /><${Breakdown} report=${value} />` : null}
  </section>`;
}

/** @param {number} span @param {Split} split @returns {Promise<Report>} */
async function load(span, split) {
  const days = lastDays(span);
  const filter = { since: days[0] };
  if (split === "day") {
    const daily = await call("audit.summary", { filter, by: ["day"] });
    return { days, split, daily, totals: daily.rows.toReversed() };
  }
  const [daily, whole] = await Promise.all([
    call("audit.summary", { filter, by: ["day", split] }),
    call("audit.summary", { filter, by: [split] }),
  ]);
  return { days, split, daily, totals: ranked(whole.rows) };
}

/** A row leads to its records. @param {{ report: Report }} props */
function Breakdown({ report: { days, split, totals } }) {
  /** @param {SummaryRow} row */
  const label = (row) => {
    if (row.day) return format.day(row.day);
    const background = `var(${colorOf(totals.indexOf(row))})`;
    return html`<span class="swatch" style=${{ background }} />${nameOf(row, split)}`;
  };
  /** @type {Column<SummaryRow>[]} */
  const columns = [
    {
      name: { model: "Model", project: "Project", day: "Day (UTC)" }[split],
      kind: "wide",
      cell: label,
    },
    { name: "Calls", kind: "figure", cell: (row) => format.count(row.calls) },
    {
      name: "Errors",
      kind: "figure minor",
      cell: (row) => (row.errors ? format.count(row.errors) : format.NONE),
    },
    {
      name: "Refused",
      kind: "figure minor",
      cell: (row) => (row.refusals ? format.count(row.refusals) : format.NONE),
    },
    {
      name: "Tokens in",
      kind: "figure minor",
      cell: (row) => format.compact(format.inputTokens(row.usage)),
    },
    {
      name: "Tokens out",
      kind: "figure minor",
      cell: (row) => format.compact(row.usage.output_tokens ?? 0),
    },
    { name: "Median", kind: "figure minor", cell: (row) => format.duration(row.p50_ms) },
    { name: "p95", kind: "figure minor", cell: (row) => format.duration(row.p95_ms) },
    { name: "Cost", kind: "figure", cell: (row) => format.costs(row.costs) },
  ];
  /** @param {SummaryRow} row */
  const hrefOf = ({ day, model, project }) =>
    (day ?? model ?? project) &&
    addressOf("/audit", {
      since: day ?? days[0],
      until: day,
      model,
      project,
      event: "provider_outcome",
    });
  return html`<div class="card scrolls">
    <${Table} label="Totals" columns=${columns} rows=${totals.slice(0, MAX_ROWS)}
      keyOf=${(/** @type {SummaryRow} */ row) => row[split]} hrefOf=${hrefOf} />
    ${
      totals.length > MAX_ROWS &&
      html`<p class="hint">
      These are the first ${MAX_ROWS} of ${format.count(totals.length)}. <code>turnhouse audit summary</code> has them all.
    </p>`
    }
  </div>`;
}
