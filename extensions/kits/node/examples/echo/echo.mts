// A provider that streams the prompt back, a word at a time. Compile it to echo.mjs with `tsc`.

import { type ProviderRequest, type Reply, serve } from "./turnhouse.mjs";

async function* reply(request: ProviderRequest): Reply {
  const content = request.messages.at(-1)?.content ?? "";
  const text = typeof content === "string" ? content : content.map((block) => block.text).join("");
  const words = text.match(/\S+\s*/g) ?? [];
  yield* words;
  yield { usage: { input_tokens: words.length, output_tokens: words.length } };
}

serve({ providers: { parrot: { description: "Says what it is told", models: ["words"], reply } } });
