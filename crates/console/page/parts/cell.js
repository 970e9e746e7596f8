// State that is shared between components.

import { useLayoutEffect, useState } from "preact/hooks";

/** @template T */
export class Cell {
  /** @type {Set<() => void>} */
  #watchers = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    for (const watcher of [...this.#watchers]) watcher();
  }

  /** Gives a function that stops watching. @param {() => void} watcher */
  watch(watcher) {
    this.#watchers.add(watcher);
    return () => void this.#watchers.delete(watcher);
  }
}

/**
 * A preference, which outlasts the page and is the same in all of its tabs.
 * @template T
 * @param {string} name @param {T} initial
 * @returns {Cell<T>}
 */
export function remembered(name, initial) {
  const read = () => JSON.parse(localStorage.getItem(name) ?? JSON.stringify(initial));
  const cell = new Cell(read());
  cell.watch(() => localStorage.setItem(name, JSON.stringify(cell.value)));
  addEventListener("storage", (event) => event.key === name && cell.set(read()));
  return cell;
}

/** @template T @param {Cell<T>} cell */
export function useCell(cell) {
  const [, setSeen] = useState(() => cell.value);
  useLayoutEffect(() => {
    const see = () => setSeen(() => cell.value);
    see();
    return cell.watch(see);
  }, [cell]);
  return cell.value;
}
