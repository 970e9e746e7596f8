// The four charts, each under its total.

/** @import { SummaryRow } from "turnhouse" */
/** @import { Children } from "../parts/html.js" */
/** @import { Report } from "./usage.js" */

import { useState } from "preact/hooks";
import {
  compact,
  costs,
  count,
  counted,
  duration,
  inputTokens,
  money,
  tokens,
} from "../parts/format.js";
import { html } from "../parts/html.js";
import { Chart } from "./chart.js";
import { colorOf, groups, isOne, nameOf, series } from "./series.js";

/** @param {{ report: Report }} props */
export function Measures({ report: { days, split, daily, totals } }) {
  const { total, rows } = daily;
  const all = groups(rows, [...new Set(totals.map((row) => nameOf(row, split)))], split);
  /** @param {(row: SummaryRow) => number | undefined} measure */
  const sums = (measure) => all.map((group) => series(group, days, measure));

  // Currencies cannot share an axis.
  const currencies = total.costs.map((subtotal) => subtotal.currency ?? "");
  const [chosen, choose] = useState(currencies[0]);
  const currency = currencies.includes(chosen) ? chosen : currencies[0];
  const spending = sums((row) => row.costs.find((it) => (it.currency ?? "") === currency)?.cost);
  /** @param {{ currentTarget: HTMLSelectElement }} event */
  const onChange = (event) => choose(event.currentTarget.value);
  const currencyChoice = html`<select aria-label="Currency" value=${currency} onChange=${onChange}>
    ${currencies.map((name) => html`<option value=${name}>${name || "no currency"}</option>`)}
  </select>`;

  const latency =
    split === "day"
      ? [
          series({ name: "Median", color: colorOf(0), rows }, days, (row) => row.p50_ms),
          series({ name: "p95", color: colorOf(1), rows }, days, (row) => row.p95_ms),
        ]
      : all.filter(isOne).map((group) => series(group, days, (row) => row.p50_ms));

  return html`<div class="measures">
    ${
      split !== "day" &&
      html`<ul class="legend soft" aria-label="Legend">
      ${all.map(
        ({ name, color }) =>
          html`<li class="clipped"><span class="swatch" style=${{ background: `var(${color})` }} />${name}</li>`,
      )}
    </ul>`
    }
    <${Measure} name="Spending" figure=${costs(total.costs)}
      note=${currencies.length > 1 ? currencyChoice : counted(total.calls, "call")}>
      <${Chart} kind="bars" days=${days} series=${spending} blank="No call has a price"
        format=${(/** @type {number} */ amount) => money(amount, currency)} />
    <//>
    <${Measure} name="Tokens" figure=${compact(tokens(total.usage))}
      note="${compact(inputTokens(total.usage))} in, ${compact(total.usage.output_tokens ?? 0)} out">
      <${Chart} kind="bars" days=${days} series=${sums((row) => tokens(row.usage))} format=${compact}
        blank="No tokens were reported" />
    <//>
    <${Measure} name="Median latency" figure=${duration(total.p50_ms)} note="p95 ${duration(total.p95_ms)}${split === "day" ? ", the upper line" : ""}">
      <${Chart} kind="lines" days=${days} series=${latency} format=${duration} blank="No call took any time" />
    <//>
    <${Measure} name="Refusals" figure=${count(total.refusals)} note="and ${counted(total.errors, "error")}">
      <${Chart} kind="bars" days=${days} series=${sums((row) => row.refusals)} format=${count}
        blank="No call was refused" />
    <//>
  </div>`;
}

/** @param {{ name: string, figure: string, note: Children, children: Children }} props */
const Measure = ({
  name,
  figure,
  note,
  children,
}) => html`<figure class="card measure" aria-label=${name}>
  <figcaption>
    <h3>${name}</h3>
    <strong>${figure}</strong>
    <span class="soft">${note}</span>
  </figcaption>
  ${children}
</figure>`;
