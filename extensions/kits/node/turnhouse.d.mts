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
  /** The manifest's `commands` must list each. What one returns is printed. */
  commands?: Record<string, (call: CommandCall) => unknown>;
  /** They join the system prompt while one of the tools is on offer. */
  instructions?: string;
  /** By default 256. */
  max_concurrency?: number;
}

/** What the host keeps for the extension. */
export interface Storage {
  /** Keeps a note. It needs the permission `memory.write`. */
  remember(content: string, options?: { tags?: string[]; meta?: unknown }): Promise<void>;
  /** The notes that match, newest first. It needs the permission `memory.read`. */
  recall(query?: Query): Promise<Json[]>;
  /** What `setConfig` has saved, or else what the file `config` in its folder has. */
  getConfig(key: string): Promise<string | null>;
  /** Saves one line. It needs the permission `config.write`. */
  setConfig(key: string, value: string): Promise<void>;
}

export interface Query {
  content_contains?: string;
  tag_prefix?: string;
  since_ms?: number;
  until_ms?: number;
  limit?: number;
}

/** A run of one of your commands, by `ext invoke` or as a slash command. */
export interface CommandCall extends Context {
  readonly args: string[];
  print(text: string): void;
  table(headers: string[], rows: unknown[][]): void;
}

/** What every handler is given. */
export interface Context extends Storage {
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

/** A call of your tool. To list or call other tools, it needs the permission `tools.invoke`. */
export interface ToolCall extends Context {
  readonly input: Json;
  readonly call_id: string;
  readonly session_id: string;
  readonly cwd: string;
  readonly caller: { root_session_id: string; agent_profile?: string; parent_call_id?: string };
  /** Tells the user how the call is getting on. */
  progress(message: string): void;
  /** Has the user fill in a flat object, or only agree. Null if they do not. */
  ask(message: string, schema?: Json): Promise<Json | null>;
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
  | "on_session_end"
  | "before_request";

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
  cwd: string | null;
  is_error: boolean | null;
}

export type HookAction =
  | { action: "continue" }
  | { action: "block"; reason: string }
  | { action: "confirm"; message: string }
  | { action: "modify"; input: Json }
  | { action: "replace"; output: string }
  | { action: "inject"; content: string }
  | { action: "notify"; message: string };

/** One that is given only by its id streams and takes tools. */
export type Models = (string | Json)[];

export interface Provider {
  description: string;
  /** If they are not known beforehand, a function that lists them. */
  models: Models | ((request: Json, context: Context) => Models | Promise<Models>);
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
