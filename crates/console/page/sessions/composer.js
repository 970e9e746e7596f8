// Where a session is prompted, steered and canceled.

/** @import { Turn } from "./turn.js" */

import { useState } from "preact/hooks";
import { call } from "../link/connection.js";
import { html } from "../parts/html.js";
import { warn } from "../shell/toasts.js";

/**
 * What has been typed, by session, so that a look at another screen loses none of it. `key` makes it safe to send
 * a prompt again when its reply was lost.
 * @type {Map<string, { text: string, key: string }>}
 */
const drafts = new Map();

/** @param {{ sessionId: string, running?: Turn }} props */
export function Composer({ sessionId, running }) {
  const [text, setText] = useState(drafts.get(sessionId)?.text ?? "");
  const [isSending, setSending] = useState(false);
  const canSend = text.trim() !== "" && !isSending;

  /** @param {string} typed */
  const type = (typed) => {
    drafts.set(sessionId, { text: typed, key: crypto.randomUUID() });
    setText(typed);
  };
  /** @param {() => Promise<unknown>} request */
  const send = async (request) => {
    if (!canSend) return;
    setSending(true);
    await request().then(() => type(""), warn);
    setSending(false);
  };
  const start = () =>
    send(() =>
      call("turn.start", { session_id: sessionId, prompt: text, key: drafts.get(sessionId)?.key }),
    );
  const steer =
    running && (() => send(() => call("turn.steer", { turn_id: running.id, prompt: text })));
  /** @param {KeyboardEvent} event */
  const press = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    (steer ?? start)();
  };

  return html`<div class="composer"><div class="column">
    <textarea aria-label="Prompt" rows="1" data-key="p" value=${text} readonly=${isSending} onKeyDown=${press}
      placeholder=${running ? "Steer the turn that is running" : "Go on with this session"}
      onInput=${(/** @type {{ currentTarget: HTMLTextAreaElement }} */ event) => type(event.currentTarget.value)} />
    <div class="actions">
      ${
        running &&
        html`
        <button onClick=${() => call("turn.cancel", { turn_id: running.id }).catch(warn)}>Cancel turn</button>
        <button disabled=${!canSend} title="Run it after this turn" onClick=${start}>Queue</button>`
      }
      <button class="primary" disabled=${!canSend} onClick=${steer ?? start}>${steer ? "Steer" : "Send"}</button>
    </div>
  </div></div>`;
}
