// Reads several files in one call. The host joins them, so their text never comes here.

import { Failure, serve } from "./turnhouse.mjs";

const PATHS = { type: "array", items: { type: "string" }, minItems: 1, maxItems: 16 };

serve({
  tools: {
    files: {
      description: "Read several files at once",
      input_schema: { type: "object", properties: { paths: PATHS }, required: ["paths"] },
      read_only: true,
      async run(call) {
        /** @type {string[]} */
        const paths = call.input.paths;
        const reads = paths.map((path) =>
          call.invokeByReference("read", { path }).catch((error) => {
            throw new Failure(`${path}: ${error.message}`);
          }),
        );
        const attach = (await Promise.all(reads)).map((text) => text.handle);
        return { content: `In order: ${paths.join(", ")}`, attach };
      },
    },
  },
});
