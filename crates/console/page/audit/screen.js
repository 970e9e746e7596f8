// The audit log: its records, the hosts in them, and whether it is whole.

import { Choices } from "../parts/choices.js";
import { html } from "../parts/html.js";
import { useRoute } from "../shell/router.js";
import { Chain } from "./chain.js";
import { Details } from "./details.js";
import { Export } from "./export.js";
import { Filters, filterOf } from "./filters.js";
import { Hosts } from "./hosts.js";
import { Records } from "./records.js";

export function Audit() {
  const { params } = useRoute();
  const filter = filterOf(params);
  const view = params.get("view") ?? "";
  return html`
    <header class="heading">
      <h1>Audit</h1>
      <${Choices} label="View" param="view" chosen=${view} options=${[["", "Records"], ["hosts", "Hosts"]]} />
      <span class="grows" />
      <${Export} filter=${filter} />
    </header>
    <${Chain} />
    <${Filters} params=${params} />
    <div class="page flush"><${view === "hosts" ? Hosts : Records} filter=${filter} /></div>
    <${Details} callId=${params.get("call")} seq=${params.get("record")} />`;
}
