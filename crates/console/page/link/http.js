// Signing in, and the requests that bear the secret which that gives.

const SECRET = "secret";
const LINK = "#sign-in=";

/** The server's refusal, with its HTTP status. */
export class Refusal extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  get isSignedOut() {
    return this.status === 401;
  }
}

export const secret = () => localStorage.getItem(SECRET) ?? "";

/** @param {string} path @param {object} body */
export async function post(path, body) {
  const response = await fetch(`/api/${path}`, {
    method: "POST",
    headers: { authorization: `Bearer ${secret()}`, "content-type": "application/json" },
    body: JSON.stringify(body),
  });
  if (response.ok) return response;
  const refused = await response.json().catch(() => ({ message: response.statusText }));
  throw new Refusal(refused.message, response.status);
}

/** Trades the link's token for the secret, if the address has one. */
export async function redeemLink() {
  if (!location.hash.startsWith(LINK)) return;
  const token = location.hash.slice(LINK.length);
  history.replaceState(null, "", location.pathname + location.search);
  const response = await post("sign-in", { token });
  localStorage.setItem(SECRET, (await response.json()).secret);
}

/** Calls `retry` when a link is pasted into this tab, or another tab signs in. @param {() => void} retry */
export function onNewSignIn(retry) {
  addEventListener("hashchange", () => location.hash.startsWith(LINK) && retry());
  addEventListener("storage", (event) => event.key === SECRET && retry());
}
