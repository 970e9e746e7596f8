// The team: its queue, the jobs that wait for an answer, its machines, and all its jobs.

/** @import { Given } from "../approvals/request.js" */
/** @import { Job, Status } from "./api.js" */

import { RequestCard } from "../approvals/request.js";
import { useQuery } from "../link/query.js";
import { count, counted } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Loading, Problem } from "../parts/states.js";
import { addressWith, useRoute } from "../shell/router.js";
import * as team from "./api.js";
import { Jobs } from "./jobs.js";
import { Machines } from "./machines.js";

const STATES = /** @type {const} */ ([
  ["queued", "now"],
  ["running", "now"],
  ["waiting", "for approval"],
  ["completed", "in 24 h"],
  ["failed", "in 24 h"],
  ["interrupted", "in 24 h"],
  ["canceled", "in 24 h"],
]);
const MAX_WAITING = 10;

export function Team() {
  const chosen = useRoute().params.get("state");
  const load = () => Promise.all([team.status(), team.jobs(["waiting"], MAX_WAITING)]);
  const { value: [status, waiting] = [], error, reload } = useQuery(load, [], team.FRESHNESS);
  return html`
    <header class="heading">
      <h1>Team</h1>
      ${
        status &&
        html`<span class="soft clipped">
        ${status.database}, ${status.tls ? "with verified TLS" : "without TLS"}${" · "}
        ${status.policy_revision ? `policy revision ${status.policy_revision}` : "no policy"}
      </span>`
      }
    </header>
    <div class="page stack">
      ${error ? html`<${Problem} error=${error} />` : !status && html`<${Loading} />`}
      ${
        status &&
        html`
        ${warnings(status).map((message) => html`<${Problem} key=${message} error=${{ message }} />`)}
        <nav class="queue" aria-label="Queue">
          ${STATES.map(
            ([state, when]) => html`<a class="card" aria-current=${state === chosen}
              href=${addressWith({ state: state === chosen ? null : state })}>
              <span class="state">${state}</span>
              <span><strong>${count(status.queue[state])}</strong> <small class="soft">${when}</small></span>
            </a>`,
          )}
        </nav>
        ${waiting?.jobs.toReversed().flatMap((job) => requests(job, reload))}
        ${waiting?.more && html`<p class="hint">More jobs are waiting behind these.</p>`}
        <${Machines} machines=${status.machines} />
        <${Jobs} key=${chosen} state=${chosen} onChange=${reload} />`
      }
    </div>`;
}

/** @param {Status} status */
function warnings({ warnings, queue, machines }) {
  const stuck = `no worker can take ${counted(queue.without_worker, "queued job")}; start \`turnhouse worker\` with the labels that are asked for`;
  const rewritten = machines
    .filter(({ state, rewritten_seq }) => rewritten_seq !== null && state !== "retired")
    .map(({ name, rewritten_seq }) => `${name} has rewritten its past, at record ${rewritten_seq}`);
  return [...rewritten, ...warnings, ...(queue.without_worker ? [stuck] : [])];
}

/** @param {Job} job @param {() => void} onAnswer */
function requests({ job_id, name, title, machine, asking }, onAnswer) {
  const origin = html`<span class="clipped">${name ?? title}</span><span class="clipped">on ${machine}</span>`;
  return asking.map((request) => {
    const { approval_id } = request;
    /** @param {Given} given */
    const send = ({ decision, reason }) =>
      team.answer({ job_id, approval_id, allows: decision === "allow", reason }).finally(onAnswer);
    return html`<${RequestCard} key=${approval_id} request=${request} origin=${origin} send=${send} isOfAJob />`;
  });
}
