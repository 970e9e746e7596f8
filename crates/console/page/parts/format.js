// Numbers, times and names, as people read them.

/** @import { Content, Costs, Usage } from "turnhouse" */

import { greeting } from "../link/connection.js";

export const NONE = "–";

const whole = new Intl.NumberFormat();
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const clock = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});
const calendar = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  timeZone: "UTC",
});

/** @param {number} number */
export const count = (number) => whole.format(number);

/** Such as 1.25M. @param {number} number */
export const compact = (number) => short.format(number);

/** Such as "3 files". @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} amount @param {string | null} [currency] */
export function money(amount, currency) {
  /** @type {Intl.NumberFormatOptions} */
  const digits =
    amount > 0 && amount < 0.01
      ? { maximumSignificantDigits: 2 }
      : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  // The config may name a currency that has no code.
  if (currency && /^[A-Z]{3}$/.test(currency)) {
    return amount.toLocaleString(undefined, { ...digits, style: "currency", currency });
  }
  return `${amount.toLocaleString(undefined, digits)} ${currency ?? ""}`.trim();
}

/** @param {Costs | undefined} subtotals */
export const costs = (subtotals) =>
  subtotals?.map(({ cost, currency }) => money(cost, currency)).join(" + ") || NONE;

/** @param {Usage} usage */
export const inputTokens = (usage) =>
  (usage.input_tokens ?? 0) +
  (usage.cache_read_input_tokens ?? 0) +
  (usage.cache_creation_input_tokens ?? 0);

/** @param {Usage} usage */
export const tokens = (usage) => inputTokens(usage) + (usage.output_tokens ?? 0);

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms == null) return NONE;
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/** @param {number} number */
export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, number)) / 3));
  return `${(number / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** In the browser's time zone. @param {string | number} when */
export function moment(when) {
  const date = new Date(when);
  return Number.isNaN(date.getTime()) ? String(when) : clock.format(date);
}

/** In UTC, as summaries and budgets count days. @param {string | number} when */
export const day = (when) => calendar.format(new Date(when));

/** @param {string | number} when @param {number} now */
export function ago(when, now) {
  const minutes = Math.floor((now - new Date(when).getTime()) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return `${Math.floor(minutes / (24 * 60))} d ago`;
}

/** With `~` for the user's home. @param {string} full */
export function path(full) {
  const home = greeting.value?.home;
  return home && `${full}/`.startsWith(`${home}/`) ? `~${full.slice(home.length)}` : full;
}

/** @param {string} full */
export const folderName = (full) => full.split("/").findLast(Boolean) ?? full;

/** An error's message as a sentence. @param {string} message */
export const sentence = (message) =>
  message.replace(
    /^(the|this|there|a|an|no|cannot|every|too|invalid|record)\b/,
    (word) => word[0].toUpperCase() + word.slice(1),
  ) + (/[.?!]$/.test(message) ? "" : ".");

/** A string without its quotes, and any other value as JSON. @param {unknown} value */
export const plain = (value) =>
  typeof value === "string" ? value : JSON.stringify(value, null, 2);

/** @param {Content} content */
export function textOf(content) {
  if (typeof content === "string") return content;
  return content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n");
}
