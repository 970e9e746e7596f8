/** @import { Children } from "../parts/html.js" */

import { useLayoutEffect, useRef } from "preact/hooks";
import { html } from "../parts/html.js";

const NEAR_PX = 40;

/**
 * Stays at its end as its content grows, until the user scrolls back or opens something in it.
 * @param {{ children: Children }} props
 */
export function Scroller({ children }) {
  const frame = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    const element = frame.current;
    if (!element?.firstElementChild) return;
    let isAtEnd = true;
    let lastTop = 0;
    /** Set while content is about to be added above, which must not move what is being read. @type {number | undefined} */
    let keptFromEnd;
    const isNearEnd = () =>
      element.scrollHeight - element.scrollTop - element.clientHeight < NEAR_PX;
    element.onscroll = () => {
      // Content that has grown since the last scroll is no sign that the user has left the end.
      isAtEnd = isNearEnd() || (isAtEnd && element.scrollTop >= lastTop);
      lastTop = element.scrollTop;
    };
    element.onclick = ({ target }) => {
      if (!(target instanceof Element)) return;
      if (target.closest("summary, .earlier, .rest")) isAtEnd = false;
      if (target.closest(".earlier")) keptFromEnd = element.scrollHeight - element.scrollTop;
    };
    const observer = new ResizeObserver(() => {
      if (isAtEnd) element.scrollTop = element.scrollHeight;
      else if (keptFromEnd) element.scrollTop = element.scrollHeight - keptFromEnd;
      keptFromEnd = undefined;
      isAtEnd = isNearEnd();
    });
    observer.observe(element);
    observer.observe(element.firstElementChild);
    return () => observer.disconnect();
  }, []);
  return html`<div class="page" ref=${frame}><div class="column stack">${children}</div></div>`;
}
