// The address bar holds what is shown, so that any view can be bookmarked, and Back works.

import { Cell, useCell } from "../parts/cell.js";

const address = new Cell(new URL(location.href));

/** @param {string} href @param {{ replace?: boolean }} [options] */
export function navigate(href, { replace = false } = {}) {
  const isHere = new URL(href, location.href).href === location.href;
  history[replace || isHere ? "replaceState" : "pushState"](null, "", href);
  address.set(new URL(location.href));
}

/** The screen's name, the id of what it has open, and the params. */
export function useRoute() {
  const { pathname, searchParams } = useCell(address);
  const [, screen, id] = pathname.split("/");
  return { screen, id: id || undefined, params: searchParams };
}

/**
 * A param with no value is left out.
 * @param {string} path @param {Record<string, string | number | null | undefined>} params
 */
export function addressOf(path, params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return query ? `${path}?${query}` : path;
}

/**
 * The present address, with these params changed.
 * @param {Record<string, string | number | null | undefined>} changed @param {string} [path]
 */
export const addressWith = (changed, path = address.value.pathname) =>
  addressOf(path, { ...Object.fromEntries(address.value.searchParams), ...changed });

addEventListener("popstate", () => address.set(new URL(location.href)));

addEventListener("click", (event) => {
  const anchor = event.target instanceof Element ? event.target.closest("a") : null;
  const isPlain = !(event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
  if (isPlain && anchor?.getAttribute("href")?.startsWith("/")) {
    event.preventDefault();
    navigate(anchor.href);
  }
});
