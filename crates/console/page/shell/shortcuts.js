// The keys. A screen takes part by marking its elements:
//
// - `data-item` on each thing that j and k step through.
// - `data-key` on a control that a key works. If it is inside an item, that item needs the focus.
// - `data-careful` on a control that acts on its whole item. If some of that is out of sight, the key first only
//   goes to the control.

/** @import { Screen } from "./screens.js" */

import { useEffect } from "preact/hooks";
import { Cell, useCell } from "../parts/cell.js";
import { Dialog } from "../parts/dialog.js";
import { html } from "../parts/html.js";
import { Facts } from "../parts/labels.js";
import { navigate } from "./router.js";

export const isHelpOpen = new Cell(false);

const HELP = [
  ["j k", "The next item, and the one before"],
  ["Enter", "Open that item"],
  ["/", "Search, or filter"],
  ["y", "Allow the request that has the focus; twice, if it is not all in sight"],
  ["n", "Deny it: type a reason or none, and press Enter"],
  ["p", "Write a prompt"],
  ["Esc", "Leave a field, or close a panel"],
  ["?", "This list"],
];
const TAKES_TEXT = "input:not([type=checkbox], [type=radio]), textarea, select";

/** @param {{ screens: Screen[] }} props */
export function Shortcuts({ screens }) {
  useEffect(() => {
    /** @param {KeyboardEvent} event */
    const listener = (event) => press(event, screens) && event.preventDefault();
    addEventListener("keydown", listener);
    return () => removeEventListener("keydown", listener);
  }, [screens]);

  if (!useCell(isHelpOpen)) return null;
  const rows = [[`1 ${screens.length}`, "Go to a screen"], ...HELP].map(([keys, effect], at) => [
    effect,
    keys.split(" ").map((key, place) => [place ? (at ? " " : " – ") : "", html`<kbd>${key}</kbd>`]),
  ]);
  return html`<${Dialog} title="Keys" onClose=${() => isHelpOpen.set(false)}>
    <div class="keys"><${Facts} rows=${rows} /></div>
  <//>`;
}

/** Gives whether the key was one of ours. @param {KeyboardEvent} event @param {Screen[]} screens */
function press({ key, target, ctrlKey, metaKey, altKey, repeat }, screens) {
  if (ctrlKey || metaKey || altKey || !(target instanceof HTMLElement)) return false;
  if (document.querySelector("dialog[open]")) return false;
  /** @type {HTMLElement | null} */
  const item = target.closest("[data-item]");
  if (target.matches(TAKES_TEXT)) {
    if (key !== "Escape") return false;
    target.blur();
    item?.focus();
    return true;
  }
  const screen = screens[Number(key) - 1];
  if (screen) navigate(`/${screen.path}`);
  else if (key === "?") isHelpOpen.set(true);
  else if (key === "j" || key === "k") step(item, key === "j" ? 1 : -1);
  else return !repeat && work(key, item);
  return true;
}

/** @param {string} selector */
const visible = (selector) =>
  [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(selector))].filter((it) =>
    it.checkVisibility(),
  );

/** @param {HTMLElement | null} from @param {1 | -1} by */
function step(from, by) {
  const items = visible("[data-item]");
  const start = from ?? items.find((item) => item.ariaCurrent === "true");
  items[start ? items.indexOf(start) + by : 0]?.focus();
}

/** @param {string} key @param {HTMLElement | null} item */
function work(key, item) {
  const control = visible("[data-key]").find(
    (it) => it.dataset.key === key && [null, item].includes(it.closest("[data-item]")),
  );
  if (!control) return false;
  const isTooSoon = "careful" in control.dataset && !control.matches(":focus") && !isInSight(item);
  if (isTooSoon || control.matches(TAKES_TEXT)) control.focus();
  else control.click();
  return true;
}

/** All of it is in the window, and none is folded away or has to be scrolled to. @param {HTMLElement | null} item */
function isInSight(item) {
  if (!item || item.querySelector(".rest")) return false;
  const { top, bottom } = item.getBoundingClientRect();
  const scrolls = [...item.querySelectorAll("pre, .diff")].some(
    (it) => it.scrollHeight > it.clientHeight + 1,
  );
  return top >= 0 && bottom <= innerHeight + 1 && !scrolls;
}
