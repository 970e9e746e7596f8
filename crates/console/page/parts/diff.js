// A unified diff, with the numbers of its lines.

import { useMemo, useState } from "preact/hooks";
import { counted } from "./format.js";
import { html } from "./html.js";
import { revealed } from "./text.js";

/** @typedef {{ kind: "added" | "removed" | "kept" | "note", text: string, before?: number, after?: number }} Line */

const FIRST_LINES = 300;
const SIGNS = { added: "+", removed: "−", kept: "", note: "" };

/** @param {string} diff */
function parse(diff) {
  /** @type {Line[]} */
  const lines = [];
  let [before, after] = [0, 0];
  for (const line of diff
    .replace(/^--- .*\n\+\+\+ .*\n/, "")
    .replace(/\n$/, "")
    .split("\n")) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    const text = line.slice(1);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    if (line[0] === "+") lines.push({ kind: "added", text, after: after++ });
    else if (line[0] === "-") lines.push({ kind: "removed", text, before: before++ });
    else if (line[0] === " ") lines.push({ kind: "kept", text, before: before++, after: after++ });
    else if (!hunk || lines.length) lines.push({ kind: "note", text: line });
  }
  return lines;
}

/** @param {{ diff: string }} props */
export function Diff({ diff }) {
  const lines = useMemo(() => parse(diff), [diff]);
  const [limit, setLimit] = useState(FIRST_LINES);
  const rest = lines.length - limit;
  return html`<div class="diff">
    ${lines.slice(0, limit).map(
      ({ kind, text, before, after }) => html`<div class="line ${kind}">
        <span class="number minor">${before}</span>
        <span class="number">${after}</span>
        <span class="sign">${SIGNS[kind]}</span>
        <span class="code">${revealed(text)}</span>
      </div>`,
    )}
    ${
      rest > 0 &&
      html`<button class="rest" onClick=${() => setLimit(limit * 10)}>
      Show more: ${counted(rest, "line")} left
    </button>`
    }
  </div>`;
}

/** How many lines it adds and removes. @param {{ diff: string }} props */
export function DiffSize({ diff }) {
  const lines = useMemo(() => parse(diff), [diff]);
  /** @param {Line["kind"]} kind */
  const of = (kind) => lines.filter((line) => line.kind === kind).length;
  return html`<span class="diff-size"><ins>+${of("added")}</ins> <del>−${of("removed")}</del></span>`;
}
