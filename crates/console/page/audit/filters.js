// The filters, which live in the address.

/** @import { AuditFilter } from "turnhouse" */

import { useLayoutEffect, useRef } from "preact/hooks";
import { greeting } from "../link/connection.js";
import { html } from "../parts/html.js";
import { addressWith, navigate } from "../shell/router.js";
import { EVENTS } from "./record.js";

/** @typedef {{ param: string, label: string, hint?: string, options?: Record<string, string> }} Field */

/** @type {Field[]} */
const FIELDS = [
  { param: "model", label: "Model", hint: "openai:*" },
  { param: "event", label: "Event", options: EVENTS },
  {
    param: "outcome",
    label: "Outcome",
    options: {
      "ok,allow": "Went ahead",
      "blocked,deny": "Refused",
      error: "Failed",
      "canceled,interrupted": "Cut short",
    },
  },
  { param: "since", label: "Since (UTC)", hint: "7d" },
  { param: "until", label: "Until", hint: "1d" },
  { param: "project", label: "Project", hint: "~/src/app" },
  { param: "plugin", label: "Plugin" },
  { param: "host", label: "Host", hint: "api.*" },
  { param: "session", label: "Session" },
  { param: "key", label: "Key" },
];

/** @param {URLSearchParams} params @returns {AuditFilter} */
export function filterOf(params) {
  /** @param {string} name */
  const given = (name) => params.get(name) || undefined;
  return {
    since: given("since"),
    until: given("until"),
    events: given("event")?.split(","),
    outcomes: given("outcome")?.split(","),
    model: given("model"),
    project: given("project")?.replace(/^~(?=\/|$)/, () => greeting.value?.home ?? "~"),
    plugin: given("plugin"),
    host: given("host"),
    session_id: given("session"),
    key: given("key"),
  };
}

/** @param {AuditFilter} filter */
export const isFiltered = (filter) => Object.values(filter).some(Boolean);

/** The present view, with no filter. */
export const unfiltered = () =>
  addressWith(Object.fromEntries(FIELDS.map(({ param }) => [param, null])));

/** A field takes effect on Enter, or when it is left. @param {{ params: URLSearchParams }} props */
export function Filters({ params }) {
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  // Only when the address changes, so that no other render undoes what is being typed.
  useLayoutEffect(() => {
    for (const { param } of FIELDS) {
      Object.assign(form.current?.elements.namedItem(param) ?? {}, {
        value: params.get(param) ?? "",
      });
    }
  }, [params]);
  /** @param {{ target: HTMLInputElement }} event */
  const apply = ({ target }) => navigate(addressWith({ [target.name]: target.value.trim() }));

  /** @param {Field} field @param {number} at */
  const control = ({ param, hint, options }, at) => {
    if (!options)
      return html`<input name=${param} placeholder=${hint} data-key=${at === 0 && "/"} />`;
    const value = params.get(param);
    return html`<select name=${param}>
      <option value="">Any</option>
      ${Object.entries(options).map(([value, text]) => html`<option value=${value}>${text}</option>`)}
      ${value && !(value in options) && html`<option value=${value}>${value}</option>`}
    </select>`;
  };
  return html`<form class="filters" ref=${form} aria-label="Filters" autocomplete="off" spellcheck=${false} onChange=${apply}>
    ${FIELDS.map(
      (field, at) => html`<label class="field ${params.get(field.param) ? "is-set" : ""}">
        <span>${field.label}</span>${control(field, at)}
      </label>`,
    )}
    ${isFiltered(filterOf(params)) && html`<a class="button quiet" href=${unfiltered()}>Clear</a>`}
  </form>`;
}
