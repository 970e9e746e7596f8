// A provider for a Chat Completions API over HTTP, which never holds the API's key.
//
// Its manifest has `key_relay`, so the endpoint that it is sent is a local address and a token.
// Give it the real ones in config.toml, and use the model `hosted:api:default`:
//
//     [providers.api]
//     plugin = "hosted"
//     base_url = "https://api.example.com/v1"
//     api_key_env = "EXAMPLE_KEY"
//     options = { model = "example-small" }

import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { Failure, serve } from "./turnhouse.mjs";

/** @param {import("./turnhouse.mjs").Message} message */
function asText({ role, content }) {
  const text = typeof content === "string" ? content : content.map((block) => block.text).join("");
  return { role, content: text };
}

/** @param {import("./turnhouse.mjs").ProviderRequest} request */
async function* reply({ endpoint, system_prompt, messages }) {
  if (!endpoint) {
    throw new Failure("config.toml needs [providers.api]", { kind: "invalid_request" });
  }
  const system = system_prompt ? [{ role: "system", content: system_prompt }] : [];
  const model = endpoint.options?.model ?? "default";
  const response = await fetch(`${endpoint.base_url}/chat/completions`, {
    method: "POST",
    headers: { Authorization: `Bearer ${endpoint.api_key}`, "Content-Type": "application/json" },
    body: JSON.stringify({ model, messages: [...system, ...messages].map(asText), stream: true }),
  });
  if (!response.ok || !response.body) {
    throw new Failure(`HTTP ${response.status}`, response.status === 401 ? { kind: "auth" } : {});
  }
  for await (const line of createInterface({ input: Readable.from(response.body) })) {
    if (line.startsWith("data: {")) {
      yield JSON.parse(line.slice("data: ".length)).choices[0]?.delta.content ?? "";
    }
  }
}

const models = [{ id: "default", capabilities: { streaming: true } }];
serve({ providers: { api: { description: "An API", models, reply } } });
