/** @import { Column } from "../parts/table.js" */
/** @import { Job } from "./api.js" */

import { useState } from "preact/hooks";
import { useQuery } from "../link/query.js";
import { Confirm } from "../parts/dialog.js";
import { count, money } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Ago, Badge } from "../parts/labels.js";
import { Empty, Loading, Problem } from "../parts/states.js";
import { Table } from "../parts/table.js";
import { addressWith } from "../shell/router.js";
import * as team from "./api.js";

const SHOWN = 200;
const UNFINISHED = ["queued", "running", "waiting"];

/** @type {Column<Job>[]} */
const COLUMNS = [
  { name: "Job", kind: "soft minor", cell: ({ job_id }) => html`<code>${job_id}</code>` },
  {
    name: "Prompt",
    kind: "wide",
    cell: ({ name, title }) => html`<span title=${title}>${name ?? title}</span>`,
  },
  {
    name: "State",
    cell: ({ state, summary }) => html`<${Badge} state=${state} />
      ${state === "failed" && html` <span class="soft minor">${summary?.error_code}</span>`}`,
  },
  { name: "Machine", kind: "minor", cell: ({ machine }) => machine },
  { name: "Labels", kind: "soft minor", cell: ({ labels }) => labels.join(", ") },
  { name: "From", kind: "soft minor", cell: ({ submitted_by }) => submitted_by },
  {
    name: "Cost",
    kind: "figure minor",
    cell: ({ summary }) => summary?.cost != null && money(summary.cost, summary.currency),
  },
  {
    name: "Submitted",
    kind: "figure soft minor",
    cell: (job) => html`<${Ago} when=${job.submitted_at_ms} />`,
  },
];

/** @param {{ state: string | null, onChange: () => void }} props */
export function Jobs({ state, onChange }) {
  const { value, error, reload } = useQuery(
    () => team.jobs(state ? [state] : [], SHOWN),
    [state],
    team.FRESHNESS,
  );
  const [doomed, setDoomed] = useState(/** @type {Job | undefined} */ (undefined));
  const close = () => {
    setDoomed(undefined);
    reload();
    onChange();
  };
  /** @type {Column<Job>} */
  const cancel = {
    name: "",
    kind: "figure",
    cell: (job) =>
      UNFINISHED.includes(job.state) &&
      html`<button class="quiet" aria-label="Cancel ${job.job_id}" onClick=${() => setDoomed(job)}>Cancel</button>`,
  };
  return html`<section class="card scrolls">
    <header>
      <h2>${state ? `Jobs that are ${state}` : "Jobs"}</h2>
      ${state && html`<a href=${addressWith({ state: null })}>All jobs</a>`}
    </header>
    ${error ? html`<${Problem} error=${error} />` : !value && html`<${Loading} />`}
    ${
      value?.jobs.length === 0 &&
      html`<${Empty} icon="team" title="No ${state ?? ""} jobs" command='turnhouse job submit "Say hello"'>
      A job is a prompt that waits until a worker on one of these machines takes it. Queue one:
    <//>`
    }
    ${
      value?.jobs.length
        ? html`<${Table} label="Jobs" columns=${[...COLUMNS, cancel]} rows=${value.jobs}
      keyOf=${(/** @type {Job} */ job) => job.job_id} />`
        : null
    }
    ${value?.more && html`<p class="hint">These are the newest ${count(SHOWN)}. <code>turnhouse job list</code> has them all.</p>`}
    ${
      doomed &&
      html`<${Confirm} title="Cancel this job?" verb="Cancel job" act=${() => team.cancel(doomed.job_id)} onClose=${close}>
      <div class="prompt clipped">${doomed.name ?? doomed.title}</div>
      <p>It was submitted by ${doomed.submitted_by}. What it has done so far is not undone.</p>
    <//>`
    }
  </section>`;
}
