// Stops a model's slips in the shell. A command can be disguised, so this is no sandbox.

import { serve } from "./turnhouse.mjs";

const FORCED_PUSH = /\bgit\b[^;&|]*\spush\b[^;&|]*\s(?:--force|-f)(?![\w-])/;
const LOSES_WORK = /\brm\s+(?:-\S+\s+)*(?:-[a-z]*[rR]|--recursive)|\bgit\s+reset\s+--hard/;

serve({
  hooks: {
    before_tool_call(event) {
      const command = event.tool_input?.command;
      if (FORCED_PUSH.test(command)) {
        return { action: "block", reason: "a forced push loses commits; use --force-with-lease" };
      }
      if (LOSES_WORK.test(command)) return { action: "confirm", message: "This cannot be undone." };
    },
  },
});
