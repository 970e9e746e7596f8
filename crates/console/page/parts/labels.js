// Small things that label others.

/** @import { Children } from "./html.js" */

import { Cell, useCell } from "./cell.js";
import { ago, moment } from "./format.js";
import { html } from "./html.js";

/** The tone of each word for a state. Any other is neutral. */
const TONES = {
  good: ["ok", "allow", "completed", "created", "up"],
  busy: ["running", "starting"],
  warn: ["waiting", "blocked", "deny", "denied", "untrusted", "backoff", "interrupted", "quiet"],
  bad: ["error", "failed", "invalid", "deleted"],
};

/** @param {string} state */
const toneOf = (state) =>
  Object.entries(TONES).find(([, states]) => states.includes(state))?.[0] ?? "";

/** @param {{ state: string, children?: Children }} props */
export const Badge = ({ state, children }) =>
  html`<span class="badge ${toneOf(state)}">${children ?? state}</span>`;

/** @param {{ state: string }} props */
export const Dot = ({ state }) =>
  html`<span class="dot ${toneOf(state)}" role="img" aria-label=${state} title=${state} />`;

const now = new Cell(Date.now());
setInterval(() => document.hidden || now.set(Date.now()), 1000);

/** The time, which ticks each second. */
export function useNow() {
  useCell(now);
  return Date.now();
}

/** @param {{ when: string | number }} props */
export const Ago = ({ when }) => html`<time title=${moment(when)}>${ago(when, useNow())}</time>`;

/** Names and their values. A row with no value is left out. @param {{ rows: [string, Children][] }} props */
export const Facts = ({ rows }) => html`<dl class="facts">
  ${rows
    .filter(([, value]) => value || value === 0)
    .map(([name, value]) => html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}
</dl>`;
