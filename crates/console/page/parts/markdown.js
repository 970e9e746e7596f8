// Markdown as elements. The library only parses: none of its HTML is used, so markup in the text
// stays text, and an image becomes a link that nothing follows unasked.

/** @import { MarkedToken, Token, Tokens } from "marked" */
/** @import { Children } from "./html.js" */

import { Lexer } from "marked";
import { h } from "preact";
import { useMemo } from "preact/hooks";
import { html } from "./html.js";
import { OutsideLink, revealed } from "./text.js";

/** Parsing takes more than linear time for some texts, so a longer one is shown as it is. */
const MAX_PARSED_CHARS = 32_000;
/** It takes time by the square of the marks in a paragraph. This many in one take a few dozen milliseconds. */
const MAX_MARKS = 1000;
/** @type {Record<string, string>} */
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" };

/** @param {{ text: string }} props */
export function Markdown({ text }) {
  return useMemo(() => {
    const parsed = isQuickToParse(text) ? parse(text) : undefined;
    return html`<div class=${parsed ? "markdown" : "as-written"}>${parsed ?? text}</div>`;
  }, [text]);
}

/** @param {string} text */
function isQuickToParse(text) {
  if (text.length > MAX_PARSED_CHARS) return false;
  const marks = text.split("\n\n").map((paragraph) => paragraph.match(/[*_~[`<]/g)?.length ?? 0);
  return marks.reduce((sum, count) => sum + count ** 2, 0) <= MAX_MARKS ** 2;
}

/** Undefined if it is nested too deep for the stack. @param {string} text */
function parse(text) {
  try {
    return elements(Lexer.lex(text, { gfm: true }));
  } catch {
    return undefined;
  }
}

/** @param {Token[] | undefined} tokens @returns {Children[]} */
const elements = (tokens = []) =>
  tokens.map((token) => element(/** @type {MarkedToken} */ (token)));

/** @param {MarkedToken} token @returns {Children} */
function element(token) {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "paragraph":
      return h("p", {}, elements(token.tokens));
    case "heading":
      // Beneath the page's own headings.
      return h(`h${Math.min(6, token.depth + 2)}`, {}, elements(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, {}, elements(token.tokens));
    case "br":
    case "hr":
      return h(token.type, {});
    case "code":
      return html`<pre tabindex="0"><code>${revealed(token.text)}</code></pre>`;
    case "codespan":
      return h("code", {}, revealed(token.text));
    case "list": {
      const items = token.items.map((item) => h("li", {}, elements(item.tokens)));
      return token.ordered ? h("ol", { start: Number(token.start) }, items) : h("ul", {}, items);
    }
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return table(token);
    case "link":
      return [
        h(OutsideLink, { href: token.href, children: elements(token.tokens) }),
        // A text that reads as an address must not pass for the link's own.
        /:\/\/|^www\./.test(token.text) &&
          !token.href.endsWith(token.text) &&
          ` (leads to ${token.href})`,
      ];
    case "image":
      return h(OutsideLink, { href: token.href, children: `[image: ${token.text || token.href}]` });
    case "text":
      return token.tokens ? elements(token.tokens) : decoded(token.text);
    case "escape":
      return token.text;
    case "html":
      return token.block ? html`<p class="as-written">${token.raw.trimEnd()}</p>` : token.raw;
    default:
      return token.raw;
  }
}

/** @param {Tokens.Table} token */
function table({ header, rows }) {
  /** @param {"th" | "td"} tag @param {Tokens.TableCell[]} cells */
  const row = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map(({ align, tokens }) =>
        h(tag, { style: { textAlign: align ?? "" } }, elements(tokens)),
      ),
    );
  return html`<div class="scrolls"><table>
    <thead>${row("th", header)}</thead>
    <tbody>${rows.map((cells) => row("td", cells))}</tbody>
  </table></div>`;
}

/** @param {string} text */
const decoded = (text) =>
  text.replace(/&(amp|lt|gt|quot|apos|nbsp);/g, (_, name) => ENTITIES[name]);
