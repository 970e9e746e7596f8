// Whether the log's hash chain verifies.

/** @import { AuditVerified } from "turnhouse" */

import { useEffect } from "preact/hooks";
import { call, link } from "../link/connection.js";
import { Cell, useCell } from "../parts/cell.js";
import { counted, sentence } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Icon } from "../parts/icons.js";
import { Ago } from "../parts/labels.js";

/** @typedef {{ at: number, result?: AuditVerified, error?: Error }} Check It has neither while it runs. */

/** A check reads the whole log, so one that took long is not repeated at each visit. */
const [SLOW_MS, GOOD_FOR_MS] = [1000, 5 * 60_000];
let dueAt = 0;
const latest = new Cell(/** @type {Check} */ ({ at: 0 }));

function check() {
  const at = Date.now();
  latest.set({ at });
  dueAt = at + GOOD_FOR_MS;
  /** @param {Check} done */
  const finish = (done) => {
    if (done.error || Date.now() - at < SLOW_MS) dueAt = 0;
    latest.set(done);
  };
  call("audit.verify", {}).then(
    (result) => finish({ at, result }),
    (error) => finish({ at, error }),
  );
}

export function Chain() {
  const { at, result, error } = useCell(latest);
  const isOpen = useCell(link).state === "open";
  useEffect(() => {
    if (isOpen && Date.now() > dueAt) check();
  }, [isOpen]);

  if (!result && !error) {
    return html`<div class="chain" role="status"><span class="spinner" />Checking that no record was edited or removed…</div>`;
  }
  const [verdict, more] = result
    ? describe(result)
    : ["The chain was not checked.", sentence(error?.message ?? "")];
  return html`<div class="chain ${result?.ok ? "good" : "bad"}" role="status">
    <${Icon} name=${result?.ok ? "check" : "alert"} />
    <span class="grows"><strong>${verdict}</strong> ${more}</span>
    ${result && html`<span class="soft minor">Checked <${Ago} when=${at} /></span>`}
    <button class="quiet" onClick=${check}>Check again</button>
  </div>`;
}

/** @param {AuditVerified} result */
function describe({ fault, records, checkpointed, torn_lines: torn }) {
  if (fault) return ["The chain is broken.", sentence(fault)];
  const more = [
    `It has ${counted(records, "record")}.`,
    torn > 0 && `A crash cut ${counted(torn, "line")} short, which is no fault.`,
    !checkpointed && records > 0 && "There is no checkpoint to check its end against.",
  ];
  return ["The chain verifies.", more.filter(Boolean).join(" ")];
}
