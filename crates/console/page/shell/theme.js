import { Cell, remembered } from "../parts/cell.js";

const THEMES = ["system", "light", "dark"];
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export const theme = remembered("theme", "system");
/** A canvas does not follow the style sheet, so charts are drawn again when this changes. */
export const isDark = new Cell(false);

export const nextTheme = () => theme.set(THEMES[(THEMES.indexOf(theme.value) + 1) % THEMES.length]);

function apply() {
  document.documentElement.dataset.theme = theme.value;
  isDark.set(theme.value === "system" ? systemIsDark.matches : theme.value === "dark");
}

apply();
theme.watch(apply);
systemIsDark.addEventListener("change", apply);
