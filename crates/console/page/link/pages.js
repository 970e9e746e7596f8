// A hook for a list that comes newest first, a page at a time.

/** @import { Freshness } from "./query.js" */

import { useMemo, useState } from "preact/hooks";
import { link } from "./connection.js";
import { useFresh } from "./query.js";

/**
 * @template T
 * @typedef {{ items: T[], next?: number | null }} Page
 */

/**
 * A refresh fetches only the first page, and keeps the older items that have been scrolled to.
 * @template T
 * @param {(after?: number) => Promise<Page<T>>} load
 * @param {(item: T) => unknown} keyOf
 * @param {unknown[]} inputs
 * @param {Freshness} freshness
 */
export function usePages(load, keyOf, inputs, freshness) {
  const asked = JSON.stringify(inputs);
  const [list, setList] = useState(
    /** @type {Page<T> & { error?: Error, to?: string, isLong?: boolean }} */ ({ items: [] }),
  );
  /** @param {Error} error */
  const fail = (error) => link.value.state === "open" && setList({ items: [], error, to: asked });

  /** @param {Page<T>} first */
  const putFirst = (first) =>
    setList((old) => {
      const last = first.items.at(-1);
      const goesOn = old.to === asked && old.isLong && last !== undefined && first.next != null;
      const seam = goesOn ? old.items.findIndex((item) => keyOf(item) === keyOf(last)) : -1;
      if (seam < 0) return { ...first, to: asked };
      return { ...old, items: [...first.items, ...old.items.slice(seam + 1)] };
    });
  useFresh(
    (isWanted) =>
      load().then(
        (first) => isWanted() && putFirst(first),
        (error) => isWanted() && fail(error),
      ),
    [asked],
    freshness,
  );

  const isStale = list.to !== asked;
  const after = isStale ? undefined : (list.next ?? undefined);
  const more = useMemo(() => {
    if (after === undefined) return undefined;
    return () =>
      load(after).then(
        ({ items, next }) =>
          setList((old) =>
            old.to === asked && old.next === after
              ? { items: [...old.items, ...items], next, to: asked, isLong: true }
              : old,
          ),
        fail,
      );
  }, [asked, after]);
  return { items: list.items, error: list.error, isStale, more };
}
