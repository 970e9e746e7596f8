/** @import { Children } from "./html.js" */

import { useState } from "preact/hooks";
import { html } from "./html.js";

/**
 * A line that opens. Its body may be large, so it is made only then.
 * @param {{ summary: Children, body: () => Children, look?: string, startsOpen?: boolean }} props
 */
export function Folded({ summary, body, look = "", startsOpen = false }) {
  const [isOpen, setOpen] = useState(startsOpen);
  /** @param {{ currentTarget: HTMLDetailsElement }} event */
  const toggle = (event) => setOpen(event.currentTarget.open);
  return html`<details class="folded ${look}" open=${isOpen} onToggle=${toggle}>
    <summary>${summary}</summary>
    ${isOpen && body()}
  </details>`;
}
