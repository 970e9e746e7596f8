import { serve } from "./turnhouse.mjs";

serve({
  tools: {
    greet: {
      description: "Greet someone by name",
      input_schema: {
        type: "object",
        properties: { name: { type: "string" } },
        required: ["name"],
      },
      read_only: true,
      parallel: true,
      run: (call) => `Hello, ${call.input.name}!`,
    },
  },
});
