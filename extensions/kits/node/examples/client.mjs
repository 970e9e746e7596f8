// Runs one turn over the socket, and prints the reply as it comes: client.mjs MODEL PROMPT

import { execFileSync } from "node:child_process";
import { connect } from "node:net";
import { createInterface } from "node:readline";

const [model, prompt] = process.argv.slice(2);
if (prompt === undefined) fail("usage: client.mjs MODEL PROMPT");

const link = connect(JSON.parse(execFileSync("turnhouse", ["start", "--json"]).toString()).socket);

/** @param {string} message */
function fail(message) {
  console.error(message);
  process.exit(1);
}

/** @param {string} method @param {object} params */
function send(method, params) {
  link.write(`${JSON.stringify({ jsonrpc: "2.0", id: method, method, params })}\n`);
}

send("session.create", { model });
for await (const line of createInterface({ input: link })) {
  const { id, result, error, params } = JSON.parse(line);
  const event = params?.result;
  const failure = error ?? params?.error ?? (event?.type === "turn_finished" && event.error);
  if (failure) fail(failure.message);
  if (id === "session.create") {
    // Requests take effect in order, so the subscription misses nothing.
    send("session.subscribe", { session_id: result.session_id });
    send("turn.start", { session_id: result.session_id, prompt });
  } else if (event?.type === "text_delta") {
    process.stdout.write(event.text);
  } else if (event?.type === "turn_finished") {
    await new Promise((flushed) => process.stdout.write("\n", flushed));
    process.exit(0);
  }
}
fail("the daemon closed the connection");
