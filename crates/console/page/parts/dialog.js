/** @import { Children } from "./html.js" */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { html } from "./html.js";
import { Icon } from "./icons.js";
import { Problem } from "./states.js";

/**
 * It is open for as long as it is rendered. The browser keeps the focus inside, and closes it on Escape.
 * @param {{ title: string, look?: "drawer", onClose: () => void, children: Children }} props
 */
export function Dialog({ title, look, onClose, children }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => {
    const opener = document.activeElement;
    dialog.current?.showModal();
    // The browser gives the focus back only to the opener of a dialog that is still in the page.
    return () => queueMicrotask(() => opener instanceof HTMLElement && opener.focus());
  }, []);
  /** @param {MouseEvent} event */
  const closeIfOutside = (event) => event.target === dialog.current && onClose();
  return html`<dialog ref=${dialog} class=${look} aria-label=${title} onClose=${onClose} onMouseDown=${closeIfOutside}>
    <header>
      <h2>${title}</h2>
      <button class="quiet" aria-label="Close" onClick=${onClose}><${Icon} name="cross" /></button>
    </header>
    <div class="body">${children}</div>
  </dialog>`;
}

/**
 * Asks before it acts. It stays open, with the reason, if that fails.
 * @param {{ title: string, verb: string, act: (form: FormData) => Promise<unknown>, onClose: () => void,
 *   children: Children }} props
 */
export function Confirm({ title, verb, act, onClose, children }) {
  const [state, setState] = useState(/** @type {{ isBusy?: boolean, error?: Error }} */ ({}));
  /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
  const submit = (event) => {
    event.preventDefault();
    setState({ isBusy: true });
    act(new FormData(event.currentTarget)).then(onClose, (error) => setState({ error }));
  };
  return html`<${Dialog} title=${title} onClose=${onClose}>
    <form class="stack" onSubmit=${submit}>
      ${children}
      ${state.error && html`<${Problem} error=${state.error} />`}
      <div class="actions">
        <button type="button" onClick=${onClose}>Go back</button>
        <button class="danger" disabled=${state.isBusy}>${verb}</button>
      </div>
    </form>
  <//>`;
}
