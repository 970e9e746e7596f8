// Hooks that ask the daemon for what a component shows, and ask again when it may have changed.

import { useEffect, useMemo, useState } from "preact/hooks";
import { useCell } from "../parts/cell.js";
import { paced } from "../parts/paced.js";
import { changes } from "./activity.js";
import { link } from "./connection.js";

/**
 * When to ask again, besides after a reconnection.
 * @typedef {object} Freshness
 * @property {boolean} [onChange] Whenever a session or a turn begins or ends.
 * @property {number} [everyMs] For what no event announces. A hidden tab does not ask.
 * @property {number} [pauseMs] The least time between two runs.
 */

const PAUSE_MS = 400;

/**
 * Runs `load` now, and again as `freshness` says. One run ends before the next begins.
 * @param {(isWanted: () => boolean) => Promise<unknown>} load
 * @param {unknown[]} inputs A change in these abandons the run that is under way.
 * @param {Freshness} freshness
 * @returns {() => void} Runs it again.
 */
export function useFresh(load, inputs, { onChange, everyMs, pauseMs = PAUSE_MS }) {
  const isOpen = useCell(link).state === "open";
  const task = useMemo(() => {
    /** @type {{ isWanted: boolean, run: () => void }} */
    const task = {
      isWanted: true,
      run: paced(pauseMs, async () => task.isWanted && load(() => task.isWanted)),
    };
    return task;
  }, [isOpen, ...inputs]);

  useEffect(() => {
    if (!isOpen) return;
    const runIfSeen = () => document.hidden || task.run();
    task.run();
    const unwatch = onChange ? changes.watch(runIfSeen) : undefined;
    const timer = everyMs ? setInterval(runIfSeen, everyMs) : undefined;
    if (onChange || everyMs) document.addEventListener("visibilitychange", runIfSeen);
    return () => {
      task.isWanted = false;
      unwatch?.();
      clearInterval(timer);
      document.removeEventListener("visibilitychange", runIfSeen);
    };
  }, [task]);
  return task.run;
}

/**
 * The last value stays while the next is loading, so that nothing flickers. `isStale` says that it
 * answers other inputs than these.
 * @template T
 * @param {() => Promise<T>} load @param {unknown[]} inputs @param {Freshness} [freshness]
 * @returns {{ value?: T, error?: Error, isStale: boolean, reload: () => void }}
 */
export function useQuery(load, inputs, freshness = {}) {
  const asked = JSON.stringify(inputs);
  const [answer, setAnswer] = useState(
    /** @type {{ value?: T, error?: Error, to?: string }} */ ({}),
  );
  const reload = useFresh(
    (isWanted) =>
      load().then(
        (value) => isWanted() && setAnswer({ value, to: asked }),
        // A lost connection has a banner of its own.
        (error) => isWanted() && link.value.state === "open" && setAnswer({ error, to: asked }),
      ),
    [asked],
    freshness,
  );
  return { value: answer.value, error: answer.error, isStale: answer.to !== asked, reload };
}
