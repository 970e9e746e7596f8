// What a session, or one turn of it, has changed in its folder.

/** @import { FileChange } from "turnhouse" */
/** @import { Conversation } from "./conversation.js" */

import { useState } from "preact/hooks";
import { call } from "../link/connection.js";
import { useQuery } from "../link/query.js";
import { Diff, DiffSize } from "../parts/diff.js";
import { Folded } from "../parts/folded.js";
import { count, counted } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Badge } from "../parts/labels.js";
import { Empty, Loading, Problem } from "../parts/states.js";
import { revealed } from "../parts/text.js";
import { addressWith, navigate, useRoute } from "../shell/router.js";

const OPEN_FILES = 10;
const FIRST_FILES = 200;

/** @param {{ sessionId: string, conversation: Conversation }} props */
export function Changes({ sessionId, conversation }) {
  const asked = useRoute().params.get("turn");
  const ended = conversation.turns.filter((turn) => turn.ending);
  const changers = ended.filter((turn) => turn.ending?.files?.length && !turn.rewind);
  // The address keeps its params from one session to the next.
  const turnId = changers.find((turn) => turn.id === asked)?.id;
  const load = () => call("session.diff", { session_id: sessionId, turn_id: turnId });
  const { value, error } = useQuery(load, [turnId, ended.at(-1)?.id]);
  const [limit, setLimit] = useState(FIRST_FILES);
  if (error) return html`<${Problem} error=${error} />`;
  if (!value) return html`<${Loading} />`;

  const { files, uncovered = [], notes = [] } = value;
  /** @param {{ currentTarget: HTMLSelectElement }} event */
  const choose = (event) => navigate(addressWith({ turn: event.currentTarget.value }));
  const unrecorded = () =>
    html`<pre>${uncovered.map(({ path, reason }) => `${path}: ${reason}`).join("\n")}</pre>`;
  return html`
    ${
      changers.length > 0 &&
      html`<div class="toolbar">
      <strong>${counted(files.length, "file")} changed</strong>
      <select aria-label="Turn" value=${turnId ?? ""} onChange=${choose}>
        <option value="">All turns together</option>
        ${changers.map((turn) => html`<option value=${turn.id}>${turn.prompt.slice(0, 48) || "An earlier turn"}</option>`)}
      </select>
    </div>`
    }
    ${
      !files.length &&
      html`<${Empty} icon="check" title="No files are changed">
      What its tools and commands change shows here, when their turn has ended.
    <//>`
    }
    ${files.slice(0, limit).map((file, at) => html`<${File} key=${file.path} file=${file} startsOpen=${at < OPEN_FILES} />`)}
    ${
      files.length > limit &&
      html`<button onClick=${() => setLimit(limit * 5)}>
      Show more: ${count(files.length - limit)} left
    </button>`
    }
    ${
      uncovered.length > 0 &&
      html`<${Folded} look="note" body=${unrecorded}
      summary="${counted(uncovered.length, "more path")} changed, which a rewind cannot put back" />`
    }
    ${notes.map((note) => html`<p class="note">${note}</p>`)}`;
}

/** @param {{ file: FileChange, startsOpen: boolean }} props */
function File({ file: { path, change, diff }, startsOpen }) {
  const summary = html`
    <code class="clipped grows">${revealed(path)}</code>
    <${Badge} state=${change} />
    ${diff && html`<${DiffSize} diff=${diff} />`}`;
  const body = () =>
    diff
      ? html`<${Diff} diff=${diff} />`
      : html`<p class="hint">There is no diff: it is not text, is empty, or is too large.</p>`;
  return html`<div class="call"><${Folded} summary=${summary} body=${body} startsOpen=${startsOpen && !!diff} /></div>`;
}
