// Reload, disable and revoke. Nothing here lets an extension do more than it could.

/** @import { ExtensionDetails, TrustNarrowed } from "turnhouse" */

import { useState } from "preact/hooks";
import { call } from "../link/connection.js";
import { Confirm } from "../parts/dialog.js";
import { html } from "../parts/html.js";
import { tell, warn } from "../shell/toasts.js";

/** @param {{ extension: ExtensionDetails, onChange: () => void }} props */
export function Actions({ extension: { id, state, granted }, onChange }) {
  const [doing, setDoing] = useState(
    /** @type {"reload" | "disable" | "revoke" | undefined} */ (undefined),
  );
  const done = () => {
    setDoing(undefined);
    onChange();
  };
  const reload = () => {
    setDoing("reload");
    call("extension.reload", { id })
      .then(
        ({ failed: [failure] }) => (failure ? warn(failure.error.message) : tell(`Reloaded ${id}`)),
        warn,
      )
      .finally(done);
  };
  /** @param {string} verb @param {TrustNarrowed} result */
  const report = (verb, { unrecorded }) =>
    unrecorded
      ? warn(`${verb} ${id}, but that is not on record: ${unrecorded}`)
      : tell(`${verb} ${id}`);
  /** @param {FormData} form */
  const disable = async (form) =>
    report("Disabled", await call("extension.disable", { id, reason: String(form.get("reason")) }));
  const revoke = async () => report("Revoked", await call("extension.revoke", { id }));

  return html`
    <div class="actions">
      <button disabled=${doing === "reload" || state === "disabled"} onClick=${reload}>Reload</button>
      <button disabled=${state === "disabled"} onClick=${() => setDoing("disable")}>Disable</button>
      ${granted && html`<button onClick=${() => setDoing("revoke")}>Revoke</button>`}
    </div>
    ${
      doing === "disable" &&
      html`<${Confirm} title="Disable ${id}?" verb="Disable" act=${disable} onClose=${done}>
      <p>New calls to it are refused, and those under way finish. To undo that, run <code>turnhouse trust enable ${id}</code>.</p>
      ${
        granted?.guards &&
        html`<p>
        <strong>It has guards, which will then block every call or request that they match.</strong> To be rid of them, revoke it.
      </p>`
      }
      <label class="field"><span>Reason, shown with each refusal</span><input name="reason" autofocus /></label>
    <//>`
    }
    ${
      doing === "revoke" &&
      html`<${Confirm} title="Revoke ${id}?" verb="Revoke" act=${revoke} onClose=${done}>
      <p>Its processes are killed at once, and its files stay. To run it again, use <code>turnhouse trust grant ${id}</code>.</p>
    <//>`
    }`;
}
