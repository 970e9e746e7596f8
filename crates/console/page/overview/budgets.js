/** @import { BudgetInfo } from "turnhouse" */

import { call } from "../link/connection.js";
import { useQuery } from "../link/query.js";
import { compact, count, money, path } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Loading, Problem } from "../parts/states.js";

const UNITS = /** @type {const} */ ([
  ["cost", money, " spent"],
  ["tokens", compact, " tokens"],
  ["calls", count, " calls"],
]);
const PERIODS = { minute: "this minute", day: "today", month: "this month" };

export function Budgets() {
  const { value, error } = useQuery(() => call("budget.list", {}), [], {
    onChange: true,
    everyMs: 15_000,
  });
  return html`<section class="card" aria-label="Budgets">
    <header><h2>Budgets</h2></header>
    ${error ? html`<${Problem} error=${error} />` : !value && html`<${Loading} />`}
    ${
      value?.budgets.length === 0 &&
      html`<p class="hint">
      Nothing limits spending. Add <code>[[budgets]]</code> to config.toml to cap cost, tokens or calls.
    </p>`
    }
    ${value?.budgets.map(meters)}
  </section>`;
}

/** One for each of its limits. @param {BudgetInfo} budget */
function meters(budget) {
  const scope = [
    budget.model,
    budget.project && path(budget.project),
    budget.key && `key ${budget.key}`,
  ];
  const name = scope.filter(Boolean).join(", ") || "All calls";
  return UNITS.map(([unit, format, suffix]) => {
    const [limit, used] = [budget.limit[unit], budget.used[unit] ?? 0];
    if (limit == null) return null;
    const share = limit ? Math.min(1, used / limit) : 1;
    const tone = share === 1 ? "bad" : share >= 0.8 ? "warn" : "";
    const figures = `${format(used)} of ${format(limit)}${suffix}`;
    return html`<div class="budget" title="${path(budget.file)}:${budget.line}">
      <span class="clipped">${name} <span class="soft">${PERIODS[budget.per]}</span></span>
      <span class="figure">${figures}</span>
      <div class="meter ${tone}" role="meter" aria-label=${name} aria-valuenow=${share * 100} aria-valuetext=${figures}>
        <div style=${{ width: `${share * 100}%` }} />
      </div>
    </div>`;
  });
}
