// Functions as tools.

import type * as api from "./api.mjs";
import { parse, type Schema, toJsonSchema } from "./schema.mjs";

export interface CallContext {
  /** Aborted when the call ends, as by a timeout or a cancel, or when the client is closed. */
  signal: AbortSignal;
  session_id: string;
  call_id: string;
}

/** A function that the model may call. `tool` makes one. */
export interface FunctionTool {
  readonly spec: api.ClientTool;
  run(input: unknown, context: CallContext): Promise<api.Content>;
}

export interface ToolDefinition<Input> {
  name: string;
  description: string;
  /** The schema of an object. Leave it out if the tool takes nothing. */
  input?: Schema<Input>;
  /** It then needs no approval, and runs beside others. */
  read_only?: boolean;
  /** The model is sent a string as it is, and anything else as JSON. */
  run(input: Input, context: CallContext): unknown;
}

export function tool<Input>(definition: ToolDefinition<Input>): FunctionTool {
  const { name, description, input: schema, read_only = false } = definition;
  const input_schema = schema ? toJsonSchema(schema) : { type: "object", properties: {} };
  return {
    spec: { name, description, input_schema, read_only },
    async run(input, context) {
      const parsed = schema ? await parse(schema, input) : (input as Input);
      context.signal.throwIfAborted();
      const result = await definition.run(parsed, context);
      return typeof result === "string" ? result : JSON.stringify(result ?? null);
    },
  };
}

export function byName(tools: FunctionTool[]): Map<string, FunctionTool> {
  const named = new Map<string, FunctionTool>();
  for (const each of tools) {
    if (!each?.spec) throw new TypeError("pass a function as `tool({name, description, run})`");
    if (named.has(each.spec.name)) {
      throw new TypeError(`two tools are named \`${each.spec.name}\`; rename one`);
    }
    named.set(each.spec.name, each);
  }
  return named;
}
