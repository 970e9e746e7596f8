// Text that someone else wrote, and text with commands in it.

import { html } from "./html.js";

/** Characters that cannot be seen, pass for a space, or reorder what is around them. */
const HIDDEN = /((?![ \n\t])[\p{Cc}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;

const MAX_LINE_BREAKS = 4;
const MAX_GAP = 80;

/** For what the user has to judge: nothing in it can hide. @param {string} text */
export function revealed(text) {
  return text.split(HIDDEN).map((piece, at) => {
    if (at % 2 === 0) return piece;
    const name = piece === "\r" ? "\\r" : `\\u{${piece.codePointAt(0)?.toString(16)}}`;
    return html`<mark class="hidden-character">${name}</mark>`;
  });
}

/** As `revealed`, with a count in place of each gap that could push the rest out of sight. @param {string} text */
export function revealedWithoutGaps(text) {
  return text.split(/([ \t\n]+)/).map((piece, at) => {
    if (at % 2 === 0) return revealed(piece);
    const breaks = piece.split("\n").length - 1;
    if (breaks <= MAX_LINE_BREAKS && piece.length <= MAX_GAP) return piece;
    const [gap, end] = breaks ? [`${breaks} line breaks`, "\n"] : [`${piece.length} spaces`, ""];
    return [end, html`<mark class="hidden-character">${gap}</mark>`, end];
  });
}

/** Turnhouse's messages put commands between backticks. @param {string} message */
export function withCode(message) {
  return message
    .split(/`([^`]+)`/)
    .map((piece, at) => (at % 2 ? html`<code>${piece}</code>` : piece));
}

/**
 * A link to another site, which shows where it leads. Only the web's and mail's are followed.
 * @param {{ href: string, children: import("./html.js").Children }} props
 */
export function OutsideLink({ href, children }) {
  const url = URL.canParse(href) ? new URL(href) : undefined;
  if (!url || !["http:", "https:", "mailto:"].includes(url.protocol)) {
    return html`<span class="dead-link" title=${href}>${children}</span>`;
  }
  return html`<a href=${url.href} title=${url.href} target="_blank" rel="noopener noreferrer">${children}</a>`;
}
