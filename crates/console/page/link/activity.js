// What is going on in all sessions. It is followed for as long as the page is open.

/** @import { PendingApproval, SessionInfo } from "turnhouse" */

import { Cell, remembered } from "../parts/cell.js";
import { paced } from "../parts/paced.js";
import { warn } from "../shell/toasts.js";
import { call, link, subscribe } from "./connection.js";

/** The requests that wait for an answer, oldest first. Undefined until they are known. */
export const approvals = new Cell(/** @type {PendingApproval[] | undefined} */ (undefined));
/** The sessions that have a turn running or queued. `isPartial` if there are more. */
export const active = new Cell(
  /** @type {{ sessions: SessionInfo[], isPartial: boolean } | undefined} */ (undefined),
);
/** Counts up whenever a session or a turn begins or ends. */
export const changes = new Cell(0);
/** Whether a request waits for this page, when it has nobody else to ask. */
export const answersForAll = remembered("answers-for-all", true);

/** @param {unknown} error */
const warnIfConnected = (error) => link.value.state === "open" && warn(error);

const listApprovals = paced(50, () =>
  call("approval.list", {}).then((listed) => approvals.set(listed.approvals), warnIfConnected),
);

const listActive = paced(250, () =>
  call("session.list", { active: true }).then(({ sessions, next }) => {
    active.set({ sessions, isPartial: next != null });
    changes.set(changes.value + 1);
  }, warnIfConnected),
);

export function followActivity() {
  let unsubscribe = () => {};
  const follow = () => {
    unsubscribe();
    if (link.value.state !== "open") return;
    const approver = answersForAll.value;
    unsubscribe = subscribe(
      "daemon.subscribe",
      { approver, widen: approver },
      {
        ready() {
          listApprovals();
          listActive();
        },
        event({ type }) {
          // A turn's end withdraws its requests.
          if (type.startsWith("approval") || ["turn_finished", "lagged"].includes(type))
            listApprovals();
          if (!type.startsWith("approval")) listActive();
        },
        failed: warn,
      },
    );
  };
  link.watch(follow);
  answersForAll.watch(follow);
}
