// What the console's server says of the team: the JSON of `team status` and `job list`.

/** @import { PendingApproval } from "turnhouse" */

import { request } from "../link/connection.js";

/**
 * @typedef {object} Machine
 * @property {string} name
 * @property {string} version
 * @property {"up" | "stopped" | "quiet" | "retired"} state
 * @property {number | null} seen_at_ms
 * @property {number} records
 * @property {number | null} rewritten_seq
 * @property {number} running
 * @property {{ slots: number, labels: string[], draining: boolean }[]} workers
 *
 * @typedef {object} Status
 * @property {string} database
 * @property {boolean} tls
 * @property {Machine[]} machines
 * @property {Record<JobState | "without_worker", number>} queue
 * @property {number | null} policy_revision
 * @property {string[]} warnings
 *
 * @typedef {"queued" | "running" | "waiting" | "completed" | "failed" | "canceled" | "interrupted"} JobState
 *
 * @typedef {object} Job
 * @property {string} job_id
 * @property {string | null} name
 * @property {string} title
 * @property {JobState} state
 * @property {string[]} labels
 * @property {string} submitted_by
 * @property {number} submitted_at_ms
 * @property {string | null} machine
 * @property {Omit<PendingApproval, "session_id">[]} asking
 * @property {{ cost: number | null, currency: string | null, error_code: string | null } | null} summary
 */

/** Nothing on the socket says that another machine has done something. */
export const FRESHNESS = { everyMs: 2000 };

/** @returns {Promise<Status>} */
export const status = () => request("team", { ask: "status" });

/** Newest first. @param {string[]} states @param {number} limit @returns {Promise<{ jobs: Job[], more: boolean }>} */
export const jobs = (states, limit) => request("team", { ask: "jobs", states, limit });

/** @param {string} job_id */
export async function cancel(job_id) {
  if (!(await request("team", { ask: "cancel", job_id })))
    throw new Error("the job has ended already");
}

/** @param {{ job_id: string, approval_id: string, allows: boolean, reason?: string | null }} given */
export async function answer(given) {
  if (!(await request("team", { ask: "answer", ...given }))) {
    throw new Error("the request has had its answer, or its job has ended");
  }
}
