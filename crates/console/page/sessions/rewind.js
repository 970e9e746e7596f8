// Asking for a rewind, and what one has done.

/** @import { RewoundEvent } from "turnhouse" */
/** @import { Turn } from "./turn.js" */

import { call } from "../link/connection.js";
import { Confirm } from "../parts/dialog.js";
import { counted } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Facts } from "../parts/labels.js";
import { revealed } from "../parts/text.js";

/** @param {{ sessionId: string, turn: Turn, later: number, onClose: () => void }} props */
export function RewindDialog({ sessionId, turn, later, onClose }) {
  /** @param {FormData} form */
  const act = async (form) => {
    const [files, conversation] = [form.has("files"), form.has("conversation")];
    if (!files && !conversation) throw new Error("there is nothing to rewind; tick one of the two");
    await call("session.rewind", { session_id: sessionId, turn_id: turn.id, files, conversation });
  };
  const title = turn.rewind ? "Take back this rewind?" : "Rewind to before this turn?";
  return html`<${Confirm} title=${title} verb=${turn.rewind ? "Take back" : "Rewind"} act=${act} onClose=${onClose}>
    ${!turn.rewind && turn.prompt && html`<div class="prompt clipped">${turn.prompt}</div>`}
    <p>
      ${later > 0 && `The ${counted(later, "later turn")} will be undone too. `}
      A file that has changed since is left as it is, and you can take this back.
    </p>
    <label class="check"><input type="checkbox" name="files" defaultChecked />Put the files back</label>
    <label class="check"><input type="checkbox" name="conversation" defaultChecked />Put the conversation back</label>
  <//>`;
}

/** @param {{ rewind: RewoundEvent }} props */
export function Rewound({
  rewind: { title, files, conversation, restored, removed = [], kept, notes = [] },
}) {
  const part = files === conversation ? "" : `the ${files ? "files" : "conversation"} of `;
  /** @param {string[]} lines */
  const listed = (lines) => lines.length > 0 && html`<pre>${revealed(lines.join("\n"))}</pre>`;
  const rows = [
    ["Restored", listed(restored.filter((path) => !removed.includes(path)))],
    ["Removed", listed(removed)],
    ["Not undone", listed(kept.map(({ path, reason }) => `${path}: ${reason}`))],
    ["Notes", listed(notes)],
  ];
  return html`<div class="call rewound">
    <strong>${title === "/undo" ? `Took back ${part}the rewind` : `Rewound ${part}“${title}”`}</strong>
    <${Facts} rows=${rows} />
  </div>`;
}
