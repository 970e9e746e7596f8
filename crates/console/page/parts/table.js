/** @import { Children } from "./html.js" */

import { navigate } from "../shell/router.js";
import { html } from "./html.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} name
 * @property {(row: Row) => Children} cell
 * @property {string} [kind] Its classes: `figure` aligns it right, `wide` has it take the room that is
 *   left, and `minor` hides it in a narrow window.
 */

/**
 * With `hrefOf`, each row leads there, and its first cell is the link for a keyboard.
 * @template Row
 * @param {{ label: string, columns: Column<Row>[], rows: Row[], keyOf: (row: Row) => unknown,
 *   hrefOf?: (row: Row) => string | undefined }} props
 */
export function Table({ label, columns, rows, keyOf, hrefOf }) {
  /** @param {Row} row */
  const line = (row) => {
    const href = hrefOf?.(row);
    /** @param {MouseEvent & { target: Element }} event */
    const follow = ({ target }) =>
      href && !target.closest("a, button") && !getSelection()?.toString() && navigate(href);
    return html`<tr key=${keyOf(row)} class=${href && "leads"} onClick=${follow}>
      ${columns.map(
        ({ cell, kind }, at) => html`<td class=${kind}>
          ${href && at === 0 ? html`<a href=${href} data-item>${cell(row)}</a>` : cell(row)}
        </td>`,
      )}
    </tr>`;
  };
  return html`<table class="table" aria-label=${label}>
    <thead><tr>${columns.map(({ name, kind }) => html`<th scope="col" class=${kind}>${name}</th>`)}</tr></thead>
    <tbody>${rows.map(line)}</tbody>
  </table>`;
}
