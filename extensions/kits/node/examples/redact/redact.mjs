// Keeps well-known kinds of secret in a tool's output from the model.

import { serve } from "./turnhouse.mjs";

const SECRETS = [
  // A key whose end is cut off is still a secret.
  /-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)/gs,
  /\b(?:AKIA|ASIA)[A-Z0-9]{16}\b/g,
  /\b(?:sk-|gh[opsur]_|github_pat_|xox[abp]-)[\w-]{20,}/g,
];

serve({
  hooks: {
    after_tool_call(event) {
      const text = event.tool_output ?? "";
      const output = SECRETS.reduce((text, secret) => text.replace(secret, "[redacted]"), text);
      if (output !== text) return { action: "replace", output };
    },
  },
});
