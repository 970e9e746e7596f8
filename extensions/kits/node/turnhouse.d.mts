// The whole API of turnhouse.mjs, which is checked against it. Fields have the protocol's names.

// biome-ignore lint/suspicious/noExplicitAny: a schema or the host has checked these values
export type Json = Record<string, any>;

/** Answers the host until it closes stdin. From here on, stdout leads to the log. */
export function serve(extension: Extension): void;

/** A failure that you expect. `kind` tells the host whether to try again. */
export class Failure extends Error {
  constructor(message: string, options?: FailureOptions);
  readonly kind: ErrorKind | undefined;
  readonly retry_after_ms: number | undefined;
}

export interface FailureOptions {
  kind?: ErrorKind;
  retry_after_ms?: number;
}

export type ErrorKind =
  | "rate_limited"
  | "overloaded"
  | "unavailable"
  | "context_overflow"
  | "stale_thinking"
  | "auth"
  | "invalid_request";

export interface Extension {
  tools?: Record<string, Tool>;
  /** The manifest's `hooks` must list each. */
  hooks?: Partial<Record<HookKind, Hook>>;
  providers?: Record<string, Provider>;
  /** By default 256. */
  max_concurrency?: number;
}

/** What every handler is given. */
export interface Context {
  /** Aborted when the request is canceled. End within 2 s, or the process is replaced. */
  readonly signal: AbortSignal;
  readonly config: Json;
  readonly data_dir: string;
}

export interface Tool {
  description: string;
  input_schema: Json;
  read_only?: boolean;
  idempotent?: boolean;
  parallel?: boolean;
  resource?: string;
  timeout_ms?: number;
  run(call: ToolCall): string | ToolResult | Promise<string | ToolResult>;
}

export interface ToolResult {
  content: string | Json[];
  is_error?: boolean;
  display?: unknown;
  terminate?: boolean;
  attach?: string[];
  usage?: Record<string, number>;
}

/** A call of your tool. Every method but `progress` needs the permission `tools.invoke`. */
export interface ToolCall extends Context {
  readonly input: Json;
  readonly call_id: string;
  readonly session_id: string;
  readonly cwd: string;
  readonly caller: { root_session_id: string; agent_profile?: string; parent_call_id?: string };
  /** Tells the user how the call is getting on. */
  progress(message: string): void;
  /** The tools that this call may invoke. */
  tools(): Promise<Json[]>;
  /** Calls another tool. Throws `Failure` if that fails or is denied. */
  invoke(name: string, input: Json, options?: InvokeOptions): Promise<ToolResult>;
  /** As `invoke`, but the result stays in the host, so it may be large. */
  invokeByReference(name: string, input: Json, options?: InvokeOptions): Promise<Reference>;
}

export interface InvokeOptions {
  timeout_ms?: number;
  /** Cancels this nested call alone. */
  signal?: AbortSignal;
}

/** A result that the host holds until your call ends. */
export interface Reference {
  /** It can go in a result's `attach`. */
  readonly handle: string;
  /** In bytes. */
  readonly size: number;
  /** Its text, a piece at a time. */
  pages(): AsyncIterable<string>;
  /** Frees it early, to make room for others. */
  release(): Promise<void>;
}

export type HookKind =
  | "before_tool_call"
  | "after_tool_call"
  | "before_message"
  | "on_message_complete"
  | "on_compaction"
  | "on_session_start"
  | "on_session_end";

/** To return nothing is to continue. */
export type Hook = (
  event: HookEvent,
  context: Context,
) => HookAction | void | Promise<HookAction | undefined> | Promise<void>;

/** A field that this kind of event does not use is null. */
export interface HookEvent {
  kind: HookKind;
  session_id: string | null;
  tool_name: string | null;
  tool_runtime_name: string | null;
  tool_input: Json | null;
  tool_output: string | null;
  message: string | null;
  transcript: Message[] | null;
  data: Json | null;
}

export type HookAction =
  | { action: "continue" }
  | { action: "block"; reason: string }
  | { action: "confirm"; message: string }
  | { action: "modify"; input: Json }
  | { action: "replace"; output: string }
  | { action: "inject"; content: string };

export interface Provider {
  description: string;
  /** One that is given only by its id streams and takes tools. */
  models: (string | Json)[];
  reply(request: ProviderRequest, context: Context): Reply;
}

/**
 * What a provider yields: text; a block; a `progress` or `working` event; or, with no `type`, the
 * reply's `usage` and `stop_reason`.
 */
export type Reply = AsyncIterable<string | Json>;

export interface ProviderRequest {
  provider_id: string;
  model_id: string;
  model: string;
  messages: Message[];
  system_prompt: string | null;
  tools: Json[];
  temperature: number | null;
  max_tokens: number | null;
  thinking_budget: number;
  effort?: string;
  output_schema?: Json;
  endpoint?: Json;
}

export interface Message {
  role: string;
  content: string | Json[];
}
