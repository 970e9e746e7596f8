// What stands in for content that is empty, on its way, or not to be had.

/** @import { Children } from "./html.js" */
/** @import { IconName } from "./icons.js" */

import { useEffect, useRef } from "preact/hooks";
import { sentence } from "./format.js";
import { html } from "./html.js";
import { Icon } from "./icons.js";
import { withCode } from "./text.js";

/** It says what to do next. @param {{ icon: IconName, title: string, command?: string, children: Children }} props */
export const Empty = ({ icon, title, command, children }) => html`<div class="empty">
  <${Icon} name=${icon} />
  <h2>${title}</h2>
  <p>${children}</p>
  ${command && html`<code class="command">${command}</code>`}
</div>`;

/** It shows only after a moment, so a quick answer brings no flash. @param {{ children?: Children }} props */
export const Loading = ({ children = "Loading…" }) =>
  html`<p class="loading" role="status"><span class="spinner" />${children}</p>`;

/** @param {{ error: { message: string, detail?: string | null } }} props */
export const Problem = ({ error }) => html`<div class="problem" role="alert">
  <${Icon} name="alert" />
  <div>
    <p>${withCode(sentence(error.message))}</p>
    ${error.detail && html`<pre>${error.detail}</pre>`}
  </div>
</div>`;

/** The end of a list, which asks for more as it comes into view. @param {{ load: () => void, children?: Children }} props */
export function More({ load, children }) {
  const end = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => {
    const observer = new IntersectionObserver((seen) => {
      if (!seen.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      load();
    });
    if (end.current) observer.observe(end.current);
    return () => observer.disconnect();
  }, [load]);
  return html`<div class="more" ref=${end}><${Loading}>${children}<//></div>`;
}
