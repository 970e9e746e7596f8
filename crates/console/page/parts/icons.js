import { html } from "./html.js";

/** Strokes on a grid of 16. */
const PATHS = {
  overview: "M2.5 13.5h11M4 11V8M8 11V3M12 11V6",
  approvals: "M2.5 9l1.7-6h7.6L13.5 9v4h-11zM2.5 9h3l1 1.5h3l1-1.5h3",
  sessions: "M2.5 3h11v8H7.5l-3 2.5V11h-2z",
  audit: "M4 2h8v12H4zM6.5 5.5h3M6.5 8h3M6.5 10.5h1.5",
  extensions: "M6 2v3M10 2v3M4 5h8v3a4 4 0 0 1-8 0zM8 12v2.5",
  team: "M2.5 3h11v4h-11zM2.5 9h11v4h-11zM5 5h.01M5 11h.01",
  search: "M7 11.5a4.5 4.5 0 1 0 0-9 4.5 4.5 0 0 0 0 9zM10.5 10.5l3 3",
  check: "M3 8.5l3.5 3.5L13 4.5",
  cross: "M4 4l8 8M12 4l-8 8",
  back: "M10 3L5 8l5 5",
  rewind: "M5.5 3L2.5 6l3 3M2.5 6h7a3.5 3.5 0 0 1 0 7H6",
  download: "M8 2.5V10M5 7l3 3 3-3M3 13.5h10",
  theme: "M8 13.5a5.5 5.5 0 1 0 0-11 5.5 5.5 0 0 0 0 11zM8 2.5v11M8 6l3-2M8 9.5l5-3M8 13l5.5-3.5",
  keys: "M1.5 4h13v8h-13zM4.5 6.75h.01M8 6.75h.01M11.5 6.75h.01M5.5 9.5h5",
  alert: "M8 2.5l6 10.5H2zM8 6.5V9M8 11h.01",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {{ name: IconName }} props */
export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
