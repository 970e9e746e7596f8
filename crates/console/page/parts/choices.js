import { addressWith } from "../shell/router.js";
import { html } from "./html.js";

/**
 * A row of links, each of which sets one param of the address.
 * @param {{ label: string, param: string, chosen: string, options: [value: string, text: string][] }} props
 */
export const Choices = ({ label, param, chosen, options }) =>
  html`<nav class="segments" aria-label=${label}>
    ${options.map(
      ([value, text]) =>
        html`<a href=${addressWith({ [param]: value })} aria-current=${value === chosen}>${text}</a>`,
    )}
  </nav>`;
