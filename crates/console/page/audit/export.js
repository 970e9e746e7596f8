/** @import { AuditFilter } from "turnhouse" */

import { useState } from "preact/hooks";
import { post } from "../link/http.js";
import { html } from "../parts/html.js";
import { Icon } from "../parts/icons.js";
import { warn } from "../shell/toasts.js";

/** Long enough for the browser to have begun saving the file. */
const KEPT_MS = 60_000;

/** Saves all of the records that pass the filter, oldest first. @param {{ filter: AuditFilter }} props */
export function Export({ filter }) {
  const [busyWith, setBusyWith] = useState("");
  /** @param {string} format @param {string} name */
  const button = (format, name) => {
    const save = () => {
      setBusyWith(format);
      download(filter, format)
        .catch(warn)
        .finally(() => setBusyWith(""));
    };
    return html`<button disabled=${busyWith !== ""} aria-label="Export ${name}" onClick=${save}>
      ${busyWith === format ? html`<span class="spinner" />` : html`<${Icon} name="download" />`}${name}
    </button>`;
  };
  return html`<div class="actions">${button("csv", "CSV")}${button("jsonl", "JSONL")}</div>`;
}

/** @param {AuditFilter} filter @param {string} format */
async function download(filter, format) {
  const response = await post("export", { filter, format });
  const file = await response.blob().catch(() => {
    throw new Error(
      "the export broke off, and nothing was saved; try again, or use `turnhouse audit list --json`",
    );
  });
  const href = URL.createObjectURL(file);
  const name = `turnhouse-audit-${new Date().toISOString().slice(0, 10)}.${format}`;
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
}
