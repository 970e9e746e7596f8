// One request for approval, with all that the user needs to judge it.

/** @import { ApprovalAnswer, PendingApproval } from "turnhouse" */
/** @import { Children } from "../parts/html.js" */

import { useState } from "preact/hooks";
import { active } from "../link/activity.js";
import { call } from "../link/connection.js";
import { useCell } from "../parts/cell.js";
import { Diff, DiffSize } from "../parts/diff.js";
import { bytes, path, plain } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Badge, Facts } from "../parts/labels.js";
import { revealed, revealedWithoutGaps } from "../parts/text.js";
import { warn } from "../shell/toasts.js";
import { Question } from "./question.js";

/** @typedef {Omit<ApprovalAnswer, "approval_id">} Given */
/** @typedef {(given: Given) => void} Answer */

/** That of a session on this machine. @param {{ request: PendingApproval, showsSession?: boolean }} props */
export function Request({ request, showsSession }) {
  const { approval_id, session_id } = request;
  const session = useCell(active)?.sessions.find((it) => it.session_id === session_id);
  const origin = html`
    <a class="clipped" href="/sessions/${session_id}">${session?.title || "Its session"}</a>
    ${session && html`<span class="clipped">${session.workspace ?? path(session.cwd)}</span>`}`;
  /** @param {Given} given */
  const send = (given) => call("approval.answer", { approval_id, ...given });
  return html`<${RequestCard} request=${request} origin=${showsSession && origin} send=${send} />`;
}

/**
 * @param {{ request: PendingApproval, origin: Children, send: (given: Given) => Promise<unknown>,
 *   isOfAJob?: boolean }} props A job's request takes only a yes or a no, for that one call.
 */
export function RequestCard({ request, origin, send, isOfAJob }) {
  const { question, diff } = request;
  const [isSent, setSent] = useState(false);
  /** @type {Answer} */
  const answer = (given) => {
    setSent(true);
    send(given).catch((error) => {
      setSent(false);
      warn(error);
    });
  };
  return html`<article class="card request" tabindex="0" data-item aria-label="Request for ${request.name}">
    <header>
      <h2 class="grows">${title(request)}</h2>
      ${request.child_session_id && html`<${Badge} state="agent">child agent<//>`}
      ${diff && html`<${DiffSize} diff=${diff} />`}
    </header>
    ${origin && html`<p class="origin soft">${origin}</p>`}
    <fieldset disabled=${isSent} onClickCapture=${ignoreSecondClick}>
      ${
        question && !isOfAJob
          ? html`<${Question} question=${question} answer=${answer} />`
          : html`<${Subject} request=${request} />
            <${Decisions} request=${request} answer=${answer} isOnce=${isOfAJob || isPlan(request)} />`
      }
    </fieldset>
  </article>`;
}

/** The next request moves up when this one is answered, so a double click could answer that too. @param {MouseEvent} event */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !(event.target instanceof HTMLButtonElement)) return;
  event.preventDefault();
  event.stopPropagation();
}

/** A staged task can pause on its plan. No tool's call lacks an id. @param {PendingApproval} request */
const isPlan = ({ name, call_id }) => name === "plan" && !call_id;

/** @param {PendingApproval} request */
function title(request) {
  const { name, input, diff, widens, question } = request;
  if (isPlan(request)) return "Go ahead with this plan?";
  const tool = html`<code>${revealed(name)}</code>`;
  if (question) return [tool, " asks you"];
  if (widens)
    return `A command wants ${name === "network" ? "to reach a host" : "a path"} outside its sandbox`;
  if (diff && input.path)
    return [
      tool,
      name === "delete" ? " wants to remove " : " wants to change ",
      html`<code>${revealed(plain(input.path))}</code>`,
    ];
  return [tool, " wants to run"];
}

/** @param {{ request: PendingApproval }} props */
function Subject({ request }) {
  const { input, diff, also, reason, replaces_bytes } = request;
  const isAsWritten =
    typeof input.path === "string" && `/${request.path}`.endsWith(`/${input.path}`);
  const inputs = diff && input.path ? [] : Object.entries(input);
  const rows = [
    ...inputs.map(([name, value]) => [name, html`<pre>${revealedWithoutGaps(plain(value))}</pre>`]),
    ["Really leads to", request.path && !isAsWritten && html`<pre>${revealed(request.path)}</pre>`],
    ["Also for", also?.length ? revealed(also.join(", ")) : null],
    ["Replaces", replaces_bytes != null && `a file of ${bytes(replaces_bytes)}`],
    ["Question", request.question && html`<pre>${revealed(request.question.message ?? "")}</pre>`],
    ["Asked by", reason && revealed(reason)],
  ];
  return html`${diff && html`<${Diff} diff=${diff} />`}<${Facts} rows=${rows} />`;
}

/** @param {{ request: PendingApproval, answer: Answer, isOnce: boolean }} props */
function Decisions({ request, answer, isOnce }) {
  const { name, rules, project, widens } = request;
  const [reason, setReason] = useState("");
  const lasting = rules?.length ? rules : undefined;
  /** @param {ApprovalAnswer["decision"]} decision @param {string[]} [rules] */
  const decide = (decision, rules) =>
    answer({ decision, rules, reason: reason.trim() || undefined });
  /** @param {SubmitEvent} event */
  const deny = (event) => {
    event.preventDefault();
    decide("deny");
  };
  /** @param {{ currentTarget: HTMLInputElement }} event */
  const type = (event) => setReason(event.currentTarget.value);
  const unruled = widens
    ? "this"
    : ["shell", "process"].includes(name)
      ? "this command"
      : `every call of ${name}`;
  return html`<footer>
    <form onSubmit=${deny}>
      <input aria-label="Reason" placeholder=${isPlan(request) ? "Say what to change" : "Tell the model why not"} data-key="n"
        value=${reason} onInput=${type} />
      <button>Deny</button>
    </form>
    <div class="actions">
      ${project && !isOnce && html`<button onClick=${() => decide("allow_project")}>Allow in project</button>`}
      ${!isOnce && html`<button onClick=${() => decide("allow_session", lasting)}>Allow in session</button>`}
      <button class="primary" data-key="y" data-careful onClick=${() => decide("allow")}>${isPlan(request) ? "Go ahead" : "Allow once"}</button>
    </div>
    <p class="soft" hidden=${isOnce}>
      ${`For the session${project ? ` or the project ${path(project)}` : ""}, that allows `}
      ${lasting?.map((rule, at) => [at ? ", " : "", html`<code>${revealed(rule)}</code>`]) ?? unruled}.
    </p>
  </footer>`;
}
