// What is running, and where the money and the tokens have gone.

import { html } from "../parts/html.js";
import { Budgets } from "./budgets.js";
import { Running } from "./running.js";
import { Usage } from "./usage.js";

export const Overview = () => html`
  <header class="heading"><h1>Overview</h1></header>
  <div class="page stack">
    <div class="now"><${Running} /><${Budgets} /></div>
    <${Usage} />
  </div>`;
