// Says how an action ended, when its own place on the page cannot.

import { Cell, useCell } from "../parts/cell.js";
import { sentence } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Icon } from "../parts/icons.js";
import { withCode } from "../parts/text.js";

/** @typedef {{ text: string, isBad: boolean }} Toast */

const SHOWN_MS = 4000;
const toasts = new Cell(/** @type {Toast[]} */ ([]));

/** @param {Toast} toast */
const add = (toast) =>
  toasts.set([...toasts.value.filter(({ text }) => text !== toast.text), toast]);
/** @param {Toast} toast */
const remove = (toast) => toasts.set(toasts.value.filter((other) => other !== toast));

/** @param {string} text */
export function tell(text) {
  const toast = { text, isBad: false };
  add(toast);
  setTimeout(() => remove(toast), SHOWN_MS);
}

/** It stays until it is dismissed. @param {unknown} error */
export function warn(error) {
  add({ text: sentence(error instanceof Error ? error.message : String(error)), isBad: true });
}

export const Toasts = () => html`<div class="toasts" aria-live="polite">
  ${useCell(toasts).map(
    (toast) => html`<div key=${toast.text} class="toast ${toast.isBad ? "bad" : "good"}">
      <${Icon} name=${toast.isBad ? "alert" : "check"} />
      <span>${withCode(toast.text)}</span>
      <button class="quiet" aria-label="Dismiss" onClick=${() => remove(toast)}><${Icon} name="cross" /></button>
    </div>`,
  )}
</div>`;
