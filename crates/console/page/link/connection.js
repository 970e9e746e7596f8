// The WebSocket to the console's server, which is opened again whenever it closes.

/** @import { DaemonEvent, Event, Methods } from "turnhouse" */

import { Cell } from "../parts/cell.js";
import { onNewSignIn, post, Refusal, redeemLink, secret } from "./http.js";

/**
 * @typedef {{ version: string, home: string | null, has_team: boolean }} Greeting
 * @typedef {{ state: "connecting" | "open" }
 *   | { state: "signed_out" | "no_daemon" | "no_console", why: string }} Link
 * @typedef {{ result?: any, event?: any, subscribed?: true, error?: { message: string } }} Reply
 * @typedef {{ "daemon.subscribe": DaemonEvent, "session.subscribe": Event }} Feeds
 */

const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 3000;
const LOST = "the connection to the daemon was lost";

export const link = new Cell(/** @type {Link} */ ({ state: "connecting" }));
export const greeting = new Cell(/** @type {Greeting | undefined} */ (undefined));

/** @type {Map<number, (reply: Reply) => void>} */
const waiting = new Map();
/** @type {WebSocket | undefined} */
let socket;
let lastId = 0;
let attempts = 0;
let pauseMs = FIRST_PAUSE_MS;

/**
 * With `start`, a daemon is started if none is running. Only the user's own act sets it.
 * @param {{ start: boolean }} options
 */
export async function connect({ start }) {
  const attempt = ++attempts;
  const retry = () => {
    setTimeout(() => attempt === attempts && connect({ start: false }), pauseMs);
    pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS);
  };
  socket?.close();
  drop();
  // A used link does no harm in the browser that has used it.
  const badLink = await redeemLink().catch((error) => error);
  try {
    const said = await (await post("hello", { start })).json();
    if (attempt !== attempts) return;
    greeting.set(said);
    open(retry);
  } catch (error) {
    if (attempt !== attempts) return;
    if (!(error instanceof Refusal)) {
      link.set({
        state: "no_console",
        why: "the console has ended; run `turnhouse console` again",
      });
    } else if (error.isSignedOut) {
      return link.set({ state: "signed_out", why: (badLink ?? error).message });
    } else {
      link.set({ state: "no_daemon", why: error.message });
    }
    retry();
  }
}

onNewSignIn(() => connect({ start: true }));

/** @param {() => void} retry */
function open(retry) {
  const opened = new WebSocket(`ws://${location.host}/api/socket`, ["turnhouse", secret()]);
  socket = opened;
  opened.onopen = () => {
    pauseMs = FIRST_PAUSE_MS;
    link.set({ state: "open" });
  };
  opened.onmessage = ({ data }) => {
    const reply = JSON.parse(data);
    waiting.get(reply.id)?.(reply);
  };
  opened.onclose = () => {
    if (socket !== opened) return;
    drop();
    retry();
  };
}

function drop() {
  socket = undefined;
  if (link.value.state === "open") link.set({ state: "connecting" });
  for (const receive of [...waiting.values()]) receive({ error: { message: LOST } });
}

/** Half of an emoji is no text that the server could read. @param {string} _ @param {unknown} value */
const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);

/**
 * Gives a function that stops the replies.
 * @param {string} method @param {object} params @param {(reply: Reply) => void} receive
 */
function send(method, params, receive) {
  const id = ++lastId;
  if (socket?.readyState === WebSocket.OPEN) {
    waiting.set(id, (reply) => {
      if ("result" in reply || reply.error) waiting.delete(id);
      receive(reply);
    });
    socket.send(JSON.stringify({ id, method, params }, wellFormed));
  } else {
    receive({ error: { message: LOST } });
  }
  return () => {
    if (waiting.delete(id)) socket?.send(JSON.stringify({ cancel: id }));
  };
}

/**
 * @template {keyof Methods} M
 * @param {M} method @param {Methods[M]["params"]} params
 * @returns {Promise<Methods[M]["result"]>}
 */
export const call = (method, params) => request(method, params);

/**
 * As `call`, for a method that is the console's own.
 * @param {string} method @param {object} params @returns {Promise<any>}
 */
export function request(method, params) {
  return new Promise((resolve, reject) => {
    send(method, params, ({ result, error }) =>
      error ? reject(new Error(error.message)) : resolve(result),
    );
  });
}

/**
 * Gives a function that unsubscribes. A subscription ends with its connection, and is not told.
 * @template {keyof Feeds} M
 * @param {M} method @param {Methods[M]["params"]} params
 * @param {{ ready?: () => void, event: (event: Feeds[M]) => void, failed: (error: Error) => void }} on
 */
export function subscribe(method, params, on) {
  return send(method, params, ({ event, error }) => {
    if (event) on.event(event);
    else if (!error) on.ready?.();
    else if (link.value.state === "open") on.failed(new Error(error.message));
  });
}
