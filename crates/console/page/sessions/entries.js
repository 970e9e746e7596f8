// Each kind of entry in a transcript.

/** @import { Block, Content } from "turnhouse" */
/** @import { ApprovalEntry, CallEntry, ChildEntry, Entry } from "./turn.js" */

import { Diff, DiffSize } from "../parts/diff.js";
import { Folded } from "../parts/folded.js";
import { duration, plain, textOf } from "../parts/format.js";
import { html } from "../parts/html.js";
import { Badge, Dot, Facts } from "../parts/labels.js";
import { Markdown } from "../parts/markdown.js";
import { revealed } from "../parts/text.js";

/** The fields of an input that say what a call is about. */
const SUBJECTS = ["command", "id", "pattern", "glob", "path", "query", "name", "prompt"];
const SUBJECT_CHARS = 200;
/** An SVG is left out: it is a document, and not only a picture. */
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/** @type {Record<string, string>} */
const DECISIONS = {
  allow: "Allowed",
  allow_session: "Allowed for the session",
  allow_project: "Allowed for the project",
  deny: "Denied",
};

/** @param {Entry} it @param {boolean} isLive Its turn has not ended. */
export function entry(it, isLive) {
  switch (it.kind) {
    case "user":
      return html`<div class="prompt">
        ${it.label && html`<small>${it.label}</small>`}
        <div class="as-written">${textOf(it.content)}</div>
        ${attachments(it.content)}
      </div>`;
    case "reply":
      return blocks(it.message.content).map((block) => {
        if (block.type === "thinking" && block.thinking)
          return html`<${Thinking} text=${block.thinking} />`;
        return block.type === "text" && block.text
          ? html`<${Markdown} text=${block.text} />`
          : null;
      });
    case "call":
      return call(it, isLive);
    case "approval":
      return approval(it);
    case "child":
      return child(it);
    case "note":
      if (!it.detail) return html`<p class="note">${it.text}</p>`;
      return html`<${Folded} look="note" summary=${it.text} body=${() => html`<pre>${it.detail}</pre>`} />`;
  }
}

/** @param {{ text: string }} props */
export const Thinking = ({ text }) =>
  html`<${Folded} look="note" summary="Thinking" body=${() => html`<div class="as-written">${text}</div>`} />`;

/** What a call is about, such as its command or its path. @param {CallEntry} call */
export function subjectOf({ input }) {
  const known = SUBJECTS.filter((key) => key in input).map((key) => plain(input[key]));
  const parts = known.length
    ? known
    : Object.entries(input).map(([key, it]) => `${key}: ${plain(it)}`);
  return parts.join(", ").slice(0, SUBJECT_CHARS);
}

/** @param {CallEntry} call @param {boolean} isLive */
export function stateOf({ result, from }, isLive) {
  if (result) return result.is_error ? "failed" : "ok";
  return isLive && from !== undefined ? "running" : "not run";
}

/** @param {CallEntry} it @param {boolean} isLive */
function call(it, isLive) {
  const { name, input, result, progress, from, to } = it;
  const { diff } = Object(result?.display);
  const hasDiff = typeof diff === "string" && diff !== "";
  const summary = html`
    <${Dot} state=${stateOf(it, isLive)} />
    <strong>${name}</strong>
    <code class="clipped grows">${revealed(subjectOf(it))}</code>
    ${hasDiff && html`<${DiffSize} diff=${diff} />`}
    ${from !== undefined && to !== undefined && html`<span class="soft figure">${duration(to - from)}</span>`}`;
  const body = () => {
    const fields = Object.entries(input).map(([key, value]) => [
      key,
      html`<pre>${revealed(plain(value))}</pre>`,
    ]);
    const output =
      result && html`<pre>${textOf(result.content)}</pre>${attachments(result.content)}`;
    return html`
      ${hasDiff && html`<${Diff} diff=${diff} />`}
      <${Facts} rows=${[...(hasDiff ? [] : fields), [result?.is_error ? "Error" : "Result", output]]} />`;
  };
  return html`<div class="call">
    <${Folded} summary=${summary} body=${body} />
    ${isLive && !result && progress && html`<pre class="progress">${progress}</pre>`}
  </div>`;
}

/** One that still waits has a card of its own. @param {ApprovalEntry} it */
function approval({ name, answer }) {
  if (!answer) return null;
  const by = answer.decided_by.startsWith("client")
    ? ""
    : ` (${answer.decided_by.replace("_", " ")})`;
  const reason = answer.reason ? `, saying “${answer.reason}”` : "";
  return html`<p class="note">${DECISIONS[answer.decision] ?? answer.decision}: ${name}${by}${reason}</p>`;
}

/** @param {ChildEntry} it */
function child({ sessionId, name, ending }) {
  return html`<p class="note child">
    <a href="/sessions/${sessionId}">Child agent${name && `: ${name}`}</a>
    <${Badge} state=${ending?.status ?? "running"} />
    ${ending?.error?.message}
  </p>`;
}

/** @param {Content} content @returns {Block[]} */
const blocks = (content) =>
  typeof content === "string" ? [{ type: "text", text: content }] : content;

/** Their bytes came in the message, so nothing is fetched. @param {Content} content */
function attachments(content) {
  return blocks(content).map((block) => {
    if (block.type === "document") return html`<${Badge} state="document">PDF ${block.title}<//>`;
    if (block.type !== "image") return null;
    const { media_type: type, data } = Object(block.source);
    if (!PICTURES.includes(type)) return html`<${Badge} state="image" />`;
    return html`<img class="attached" alt="An attachment" src="data:${type};base64,${data}" />`;
  });
}
