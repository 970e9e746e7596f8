// A summary's rows, arranged as a chart's series.

/** @import { SummaryRow } from "turnhouse" */

import { path, tokens } from "../parts/format.js";

/**
 * @typedef {"model" | "project" | "day"} Split
 * @typedef {{ name: string, color: string, values: (number | null)[] }} Series `color` is a CSS variable.
 * @typedef {{ name: string, color: string, rows: SummaryRow[] }} Group
 */

const DAY_MS = 86_400_000;
/** More could not be told apart. */
const COLORS = 6;
const OTHERS = { name: "Others", color: "--series-rest" };

/** The last `count` days in UTC, oldest first, each as 2027-03-09. @param {number} count */
export const lastDays = (count) =>
  Array.from({ length: count }, (_, at) =>
    new Date(Date.now() - (count - 1 - at) * DAY_MS).toISOString().slice(0, 10),
  );

/** @param {SummaryRow} row @param {Split} split */
export function nameOf(row, split) {
  if (split === "day") return "All calls";
  if (split === "model") return row.model ?? "No model";
  return row.project ? path(row.project) : "No project";
}

/** The most costly first, and then the most used. @param {SummaryRow[]} totals */
export const ranked = (totals) =>
  totals.toSorted(
    (a, b) =>
      (b.costs[0]?.cost ?? 0) - (a.costs[0]?.cost ?? 0) ||
      tokens(b.usage) - tokens(a.usage) ||
      b.calls - a.calls,
  );

/** @param {number} rank */
export const colorOf = (rank) => (rank < COLORS ? `--series-${rank + 1}` : OTHERS.color);

/**
 * The rows of each of the first `names`, and then all the rest together.
 * @param {SummaryRow[]} daily @param {string[]} names @param {Split} split
 * @returns {Group[]}
 */
export function groups(daily, names, split) {
  const own = names.slice(0, COLORS);
  const byName = Map.groupBy(daily, (row) => nameOf(row, split));
  const named = own.map((name, rank) => ({
    name,
    color: colorOf(rank),
    rows: byName.get(name) ?? [],
  }));
  const rest = daily.filter((row) => !own.includes(nameOf(row, split)));
  return rest.length ? [...named, { ...OTHERS, rows: rest }] : named;
}

/**
 * @param {Group} group @param {string[]} days @param {(row: SummaryRow) => number | null | undefined} measure
 * @returns {Series}
 */
export function series({ name, color, rows }, days, measure) {
  const byDay = Map.groupBy(rows, (row) => row.day);
  const values = days.map((day) => {
    const figures = (byDay.get(day) ?? []).flatMap((row) => measure(row) ?? []);
    return figures.length ? figures.reduce((sum, figure) => sum + figure) : null;
  });
  return { name, color, values };
}

/** Percentiles cannot be added up, so they leave this group out. @param {Group} group */
export const isOne = (group) => group.color !== OTHERS.color;
