/** @import { FunctionComponent } from "preact" */
/** @import { IconName } from "../parts/icons.js" */

import { Approvals } from "../approvals/screen.js";
import { Audit } from "../audit/screen.js";
import { Extensions } from "../extensions/screen.js";
import { Overview } from "../overview/screen.js";
import { Sessions } from "../sessions/screen.js";
import { Team } from "../team/screen.js";

/** @typedef {{ path: string, name: string, icon: IconName, View: FunctionComponent }} Screen */

/** In the order of the keys that lead to them. @type {Screen[]} */
export const SCREENS = [
  { path: "", name: "Overview", icon: "overview", View: Overview },
  { path: "approvals", name: "Approvals", icon: "approvals", View: Approvals },
  { path: "sessions", name: "Sessions", icon: "sessions", View: Sessions },
  { path: "audit", name: "Audit", icon: "audit", View: Audit },
  { path: "extensions", name: "Extensions", icon: "extensions", View: Extensions },
  { path: "team", name: "Team", icon: "team", View: Team },
];

/** Those that are offered on a machine with no team. */
export const SCREENS_ALONE = SCREENS.filter(({ View }) => View !== Team);
