// Generated from docs/schemas/api.json by scripts/generate-types. Do not edit.

export type Decision = "allow" | "deny" | "allow_session" | "allow_project";
export type SummaryColumn = "day" | "model" | "project" | "key";
/** Costs added up, each currency by itself. */
export type Costs = Subtotal[];
/** The time that a budget covers: the last 60 seconds, or the day or the month in UTC. */
export type Period = "minute" | "day" | "month";
export type ErrorCode =
  | "model_unknown"
  | "untrusted"
  | "trust_disabled"
  | "trust_unreadable"
  | "audit_unavailable"
  | "sidecar_unavailable"
  | "sidecar_crashed"
  | "provider_error"
  | "timeout"
  | "budget_exceeded"
  | "loop_detected"
  | "context_overflow"
  | "output_invalid"
  | "review_rejected"
  | "workspace_unavailable"
  | "storage"
  | "interrupted"
  | "refused"
  | "blocked"
  | "guard_unavailable"
  | "policy_denied";
export type ExtensionState =
  "untrusted" | "disabled" | "invalid" | "stopped" | "starting" | "running" | "backoff";
/** The secret of an application's key. */
export type KeyToken = string;
export type ToolChoice =
  | ("none" | "required")
  | {
      tool: string;
    };
export type Content = string | Block[];
export type Block =
  | TextBlock
  | ThinkingBlock
  | ImageBlock
  | DocumentBlock
  | ToolUseBlock
  | ToolResultBlock
  | {
      [k: string]: unknown;
    };
export type ImageSource = Base64ImageSource;
export type InputFault = "cut" | "malformed";
export type Role = "user" | "assistant";
/**
 * `plugin:provider:model`, split at the first two colons.
 *
 * It may also be an alias from the daemon's config, which has no plugin and no provider. `parse`
 * takes only the full form, and [`or_alias`](Self::or_alias) either.
 */
export type ModelId = string;
/** An API of a hosted service, which a caller and a provider may both speak. */
export type WireApi = "chat" | "responses" | "messages" | "embeddings";
export type KeySource = "client" | "daemon" | "file" | "command";
/** Where a context window or a price came from. The first of these that has one wins. */
export type Source = "config" | "provider" | "catalogue";
export type Lifecycle = "retired" | "active" | "deprecated";
export type ChangeKind = "created" | "deleted" | "modified";
export type TurnStatus = "completed" | "failed" | "canceled";
/** What happens to a call of a tool that is not read-only. */
export type Approval = "ask" | "auto" | "read_only";
/** The part of a request that a server objects to. It tells the host what is worth changing. */
export type Blame =
  | {
      tool: string;
    }
  | "tools"
  | "settings";
export type SummarySource = "model" | "excerpts";
export type DaemonEventKind =
  | "session_created"
  | "session_deleted"
  | "turn_queued"
  | "turn_started"
  | "turn_finished"
  | "approval_requested"
  | "approval_answered"
  | "lagged";
export type ErrorKind =
  | "rate_limited"
  | "overloaded"
  | "unavailable"
  | "auth"
  | "context_overflow"
  | "invalid_request"
  | "other"
  | "stale_thinking"
  | "refused"
  | "untranslatable";
export type Phase = "finished" | "failed" | "started";
export type Event =
  | TurnQueuedEvent
  | TurnStartedEvent
  | MessageEvent
  | ReplyDiscardedEvent
  | RetryingEvent
  | CompactedEvent
  | RewoundEvent
  | InstructedEvent
  | ToolsFoundEvent
  | ToolStartedEvent
  | ToolRequestedEvent
  | ToolUsageEvent
  | ToolFinishedEvent
  | SteeredEvent
  | StageEvent
  | ChildStartedEvent
  | ChildFinishedEvent
  | ApprovalRequestedEvent
  | ApprovalAnsweredEvent
  | InjectedEvent
  | TurnFinishedEvent
  | NoticeEvent
  | TextDeltaEvent
  | ThinkingDeltaEvent
  | ToolProgressEvent
  | ModelProgressEvent
  | LaggedEvent
  | DamagedEvent;
export type ModelEvent =
  | StartedModelEvent
  | RawModelEvent
  | TextDeltaModelEvent
  | ThinkingDeltaModelEvent
  | LaggedModelEvent
  | FinishedModelEvent;

export interface Methods {
  "approval.answer": {
    params: ApprovalAnswer;
    result: ApprovalAnswer;
  };
  "approval.list": {
    params: ApprovalList;
    result: Approvals;
  };
  "audit.get": {
    params: AuditGet;
    result: AuditCall;
  };
  "audit.hosts": {
    params: AuditHosts;
    result: HostsReached;
  };
  "audit.list": {
    params: AuditList;
    result: AuditRecords;
  };
  "audit.summary": {
    params: AuditSummary;
    result: Summary;
  };
  "audit.verify": {
    params: AuditVerify;
    result: AuditVerified;
  };
  "budget.list": {
    params: BudgetList;
    result: Budgets;
  };
  "command.expand": {
    params: CommandExpand;
    result: Expanded;
  };
  "command.list": {
    params: CommandList;
    result: Commands;
  };
  "daemon.reload": {
    params: DaemonReload;
    result: ConfigReloaded;
  };
  "daemon.restart": {
    params: DaemonRestart;
    result: DaemonInfo;
  };
  "daemon.shutdown": {
    params: DaemonShutdown;
    result: DaemonInfo;
  };
  "daemon.status": {
    params: DaemonStatus;
    result: DaemonInfo;
  };
  "daemon.subscribe": {
    params: DaemonSubscribe;
    result: number;
  };
  "daemon.unsubscribe": {
    params: Unsubscribe;
    result: boolean;
  };
  "extension.disable": {
    params: ExtensionDisable;
    result: TrustNarrowed;
  };
  "extension.get": {
    params: ExtensionGet;
    result: ExtensionDetails;
  };
  "extension.invoke": {
    params: ExtensionInvoke;
    result: Invoked;
  };
  "extension.list": {
    params: ExtensionList;
    result: Extensions;
  };
  "extension.reload": {
    params: ExtensionReload;
    result: Reloaded;
  };
  "extension.revoke": {
    params: ExtensionRevoke;
    result: TrustNarrowed;
  };
  "key.check": {
    params: KeyCheck;
    result: KeyChecked;
  };
  "memory.delete": {
    params: MemoryDelete;
    result: MemoriesDeleted;
  };
  "memory.list": {
    params: MemoryList;
    result: Memories;
  };
  "model.count_tokens": {
    params: ModelStream;
    result: TokenCount;
  };
  "model.list": {
    params: ModelList;
    result: Models;
  };
  "model.pick": {
    params: ModelPick;
    result: PickedModel;
  };
  "model.stream": {
    params: ModelStream;
    result: number;
  };
  "model.unsubscribe": {
    params: Unsubscribe;
    result: boolean;
  };
  "policy.explain": {
    params: PolicyExplain;
    result: PolicyExplained;
  };
  "session.compact": {
    params: SessionCompact;
    result: TurnResult;
  };
  "session.create": {
    params: SessionCreate;
    result: SessionRef;
  };
  "session.delete": {
    params: SessionDelete;
    result: SessionRef;
  };
  "session.diff": {
    params: SessionDiff;
    result: FileChanges;
  };
  "session.fork": {
    params: SessionFork;
    result: SessionRef;
  };
  "session.get": {
    params: SessionGet;
    result: SessionPage;
  };
  "session.kill": {
    params: SessionKill;
    result: SessionKill;
  };
  "session.list": {
    params: SessionList;
    result: Sessions;
  };
  "session.processes": {
    params: SessionProcesses;
    result: Processes;
  };
  "session.rewind": {
    params: SessionRewind;
    result: Rewound;
  };
  "session.subscribe": {
    params: SessionSubscribe;
    result: number;
  };
  "session.unsubscribe": {
    params: Unsubscribe;
    result: boolean;
  };
  "session.update": {
    params: SessionUpdate;
    result: SessionInfo;
  };
  "store.repair": {
    params: StoreRepair;
    result: StoreRepaired;
  };
  "tool.list": {
    params: ToolList;
    result: Tools;
  };
  "tool.result": {
    params: ToolResult;
    result: SessionRef;
  };
  "turn.cancel": {
    params: TurnCancel;
    result: TurnRef;
  };
  "turn.renew": {
    params: TurnRenew;
    result: TurnRef;
  };
  "turn.run": {
    params: TurnStart;
    result: TurnResult;
  };
  "turn.start": {
    params: TurnStart;
    result: TurnRef;
  };
  "turn.steer": {
    params: TurnSteer;
    result: TurnRef;
  };
  "turn.wait": {
    params: TurnWait;
    result: TurnResult;
  };
  "workflow.run": {
    params: WorkflowStart;
    result: TurnResult;
  };
  "workflow.start": {
    params: WorkflowStart;
    result: TurnRef;
  };
}
export interface ApprovalAnswer {
  approval_id: string;
  /** With `allow`, for a `question` that has a schema: what the user filled in. It is not stored. */
  content?: {
    [k: string]: unknown;
  } | null;
  decision: Decision;
  /** With `deny`: the model is told this. */
  reason?: string | null;
  /**
   * With `allow_session` or `allow_project`: the `allow` rules to add, such as the request's own.
   * For a project, those are the default.
   */
  rules?: string[] | null;
}
/** Lists the requests that are waiting for an answer, oldest first. */
export type ApprovalList = Record<string, never>;
export interface Approvals {
  approvals: PendingApproval[];
}
export interface PendingApproval {
  /** Further hosts, as `HOST:PORT`, that the answer holds for. */
  also?: string[];
  approval_id: string;
  call_id: string;
  /** The child agent that asks. */
  child_session_id?: string | null;
  /** What a `write`, an `edit` or a `delete` would change, as a unified diff. */
  diff?: string | null;
  /** As it will run, after any hook has changed it. */
  input: {
    [k: string]: unknown;
  };
  name: string;
  /** The call that made this one, or that started the agent which did. */
  parent_id?: string | null;
  /** The file that the input's path leads to. */
  path?: string | null;
  /** The folder that an answer of `allow_project` holds for. Without it, that answer is refused. */
  project?: string | null;
  /** It is no request to run: the running tool `name` has this question for the user. */
  question?: AskUser | null;
  /** The rule or the hook's question that calls for it, if it is not the session's mode. */
  reason?: string | null;
  /** The size of the file that a `write` would replace, if that is on this machine. */
  replaces_bytes?: number | null;
  /**
   * The `allow` rules that would spare the user this question and those like it, such as for a
   * command's prefix.
   */
  rules?: string[];
  session_id: string;
  /** It is no tool call: a running command wants a `network` host or a `path`. */
  widens?: boolean;
}
export interface AskUser {
  message?: string;
  /** The JSON Schema of a flat object, which the user fills in. */
  schema?: {
    [k: string]: unknown;
  } | null;
  /** A page for the user to visit. Turnhouse shows its address, and never opens it. */
  url?: string | null;
}
/** Joins one call to a model to the records around it. */
export interface AuditGet {
  call_id: string;
}
export interface AuditCall {
  /** The tools and connections that a user decided on. */
  approvals: unknown[];
  call_id: string;
  /** Those of its turn's commands, and those of its plugin while it ran. */
  connections: unknown[];
  /** Null for a call that was blocked. */
  intent?: unknown;
  /** Null while it is running. */
  outcome?: unknown;
  /** The copy of the request, if one was kept. */
  request?: {
    [k: string]: unknown;
  } | null;
  /** Why the copy cannot be read. */
  request_error?: string | null;
  /** Whether that copy matches the log's digest. */
  request_verified?: boolean | null;
  /** Those of its whole turn. */
  tools: unknown[];
  /** The last change to its plugin's trust before it. A bundled one may have none. */
  trust?: unknown;
  /** `{session_id, turn_id, calls}`, unless it was made outside any turn. */
  turn?: unknown;
}
/** Adds up what went to each host. */
export interface AuditHosts {
  filter?: AuditFilter;
}
/** A record passes if it meets all that is given. */
export interface AuditFilter {
  /** Any of these kinds of record. */
  events?: string[];
  /** As `audit.hosts` gives it, with `*` for any text. */
  host?: string | null;
  /** The name of an application's key. */
  key?: string | null;
  /** A model's id, with `*` for any text. */
  model?: string | null;
  /** Any of these, as a record's `outcome` or its `decision`. */
  outcomes?: string[];
  plugin?: string | null;
  /** That folder, or one beneath it. */
  project?: string | null;
  session_id?: string | null;
  /** A day, a time, or a span back from now such as `7d`. In UTC, unless it has an offset. */
  since?: string | null;
  /** As `since`. A day is taken in whole. */
  until?: string | null;
}
export interface HostsReached {
  hosts: HostReached[];
}
/** What one plugin, for one project, has sent to one host. */
export interface HostReached {
  /** Calls to models, and requests for a list of them. */
  calls: number;
  /** Those that were allowed through the proxy or the key relay. */
  connections: number;
  /** With its port, unless that is 80 or 443. */
  host: string;
  /** The time of the newest of these records. */
  last_at: string;
  /** A command's connections have none. */
  plugin?: string | null;
  project?: string | null;
  received_bytes: number;
  /** The calls and connections that were refused, and so never left. */
  refusals: number;
  /** The size of those calls' requests, as JSON. */
  request_bytes: number;
  /** Of the connections that have ended. */
  sent_bytes: number;
}
export interface AuditList {
  /** Only those with a higher `seq`, or with `newest_first` a lower one. */
  after?: number | null;
  filter?: AuditFilter | null;
  /** The most records on a page, from 1 to 1,000, which is the default. */
  limit?: number | null;
  newest_first?: boolean;
  /** Only this session's records. */
  session_id?: string | null;
}
export interface AuditRecords {
  /** The next page's `after`. */
  next?: number | null;
  /** As they stand in the log. Oldest first, unless `newest_first` was set. */
  records: unknown[];
}
/** Adds up the calls to models. */
export interface AuditSummary {
  /** What to give a row each. */
  by?: SummaryColumn[];
  filter?: AuditFilter;
}
export interface Summary {
  rows: SummaryRow[];
  total: SummaryRow;
}
/** The calls that have the same value in each of the columns that were asked for. */
export interface SummaryRow {
  /** Without the refusals. */
  calls: number;
  /** Null unless all of `costs` are in one currency. */
  cost?: number | null;
  costs: Costs;
  currency?: string | null;
  /** In UTC. */
  day?: string | null;
  errors: number;
  key?: string | null;
  /** Only in a summary of a team's logs. */
  machine?: string | null;
  model?: string | null;
  /** Of the calls that succeeded. */
  p50_ms?: number | null;
  p95_ms?: number | null;
  project?: string | null;
  refusals: number;
  usage: Usage;
}
/** A sum of costs in one currency. */
export interface Subtotal {
  cost: number;
  currency?: string | null;
}
/** Token counts. `input_tokens` leaves out what was read from or written to a cache. */
export interface Usage {
  cache_creation_input_tokens?: number;
  cache_read_input_tokens?: number;
  input_tokens?: number;
  output_tokens?: number;
}
/** Checks the whole chain. */
export type AuditVerify = Record<string, never>;
export interface AuditVerified {
  /** Whether the log's end was checked against the store's copy of it. */
  checkpointed: boolean;
  /** Which record is the first bad one, and what is wrong with it. */
  fault?: string | null;
  ok: boolean;
  /** How many records chain up, before the fault if there is one. */
  records: number;
  /** How many lines a crash has cut short. They are no fault. */
  torn_lines: number;
}
export type BudgetList = Record<string, never>;
export interface Budgets {
  budgets: BudgetInfo[];
}
export interface BudgetInfo {
  /** Where it is written. */
  file: string;
  key?: string | null;
  left: Amounts;
  limit: Amounts;
  line: number;
  model?: string | null;
  per: Period;
  project?: string | null;
  /** Whether all machines of a team share it. */
  team?: boolean;
  used: Amounts;
  /** Whether 80% of any of its limits is used. */
  warning: boolean;
}
/** It has those that its budget limits. */
export interface Amounts {
  calls?: number | null;
  cost?: number | null;
  tokens?: number | null;
}
/** Gives the prompt that a slash command stands for. */
export interface CommandExpand {
  /** What the user typed after the name. */
  arguments?: string;
  cwd?: string | null;
  /** `NAME`, or `EXTENSION:NAME`. */
  name: string;
}
export interface Expanded {
  /** None if no prompt has that name. */
  prompt?: string | null;
}
/**
 * Lists what a client can offer as slash commands. It starts no sidecar, so it has the prompts only of
 * those MCP servers that have run.
 */
export interface CommandList {
  /** The workspace, for an MCP server that runs one process a folder. */
  cwd?: string | null;
}
export interface Commands {
  commands: CommandInfo[];
}
export interface CommandInfo {
  description: string;
  /** Unless it is a prompt, it is then run with `extension.invoke`. With neither, it is a workflow. */
  extension?: string | null;
  name: string;
  /** It stands for a prompt, which `command.expand` gives. */
  prompt?: boolean;
}
/** Reads config.toml again. If it is bad, the old config stays in force. */
export interface DaemonReload {
  /** Supplies the variables that MCP servers need and do not have yet, for all clients. */
  env?: Environment | null;
  /** Extensions' variables for this connection's `extension.*`, `command.*` and `tool.list`, and for nobody else's. */
  own_env?: Environment | null;
}
/** A client's environment variables. The daemon keeps them in memory only. */
export interface Environment {
  [k: string]: string;
}
export interface ConfigReloaded {
  changed: boolean;
  /** The keys whose new values hold only after a restart. */
  needs_restart: string[];
}
/** Takes no more turns, waits for those that it has, and then becomes `program`. */
export interface DaemonRestart {
  program: string;
}
export interface DaemonInfo {
  api_version: number;
  pid: number;
  /** What `TURNHOUSE_POLICY` named when it started. */
  policy?: string | null;
  version: string;
}
export type DaemonShutdown = Record<string, never>;
export type DaemonStatus = Record<string, never>;
/** Follows all sessions from now on. */
export interface DaemonSubscribe {
  /** This subscriber answers the requests for approval of every session. */
  approver?: boolean;
  /** With `approver`: it also answers requests to widen the sandbox. */
  widen?: boolean;
}
export interface Unsubscribe {
  subscription: number;
}
/** Refuses every new call to an extension. Only the command line enables it again. */
export interface ExtensionDisable {
  id: string;
  /** Shown with each refusal. */
  reason?: string | null;
}
export interface TrustNarrowed {
  /** Why the change is not in the audit log. It holds all the same. */
  unrecorded?: string | null;
}
export interface ExtensionGet {
  id: string;
  /** Starts it first, if it is trusted and has not said what it has. */
  start?: boolean;
}
/** A sidecar wrote `stray_output`, `denial`, `log` and the failure's `detail`. Treat them as untrusted. */
export interface ExtensionDetails {
  bundled: boolean;
  /** The commands that its manifest lists. */
  commands: string[];
  /** The last line of the log that looks like a refusal by the sandbox. */
  denial?: string | null;
  error?: string | null;
  folder?: string | null;
  granted?: Granted | null;
  id: string;
  last_failure?: TurnError | null;
  /** The end of its stderr, with the host's notes. */
  log: string;
  /** Whether it is an `[mcp.NAME]` entry of the config. */
  mcp?: boolean;
  pid?: number | null;
  protocol_version?: number | null;
  /** What it registered, if it has run under its present grant. */
  providers: string[];
  /** Whether it is confined when it runs. */
  sandboxed?: boolean;
  /** How many of its processes the daemon has started. */
  starts: number;
  state: ExtensionState;
  /** The last text on its stdout that was not a message. */
  stray_output?: string | null;
  tools: string[];
}
/** An extension's grant, in words for the user. */
export interface Granted {
  at: string;
  /** Of the files that it is for, or `unpinned`. */
  digest: string;
  /** Where the extension was installed from. */
  from?: string | null;
  /** It has hooks that block all that they match while it is disabled. */
  guards: boolean;
  /** Each thing that it allows, to follow "it may". */
  may: string[];
  version?: string | null;
}
export interface TurnError {
  code: ErrorCode;
  /** Text that a sidecar wrote. Treat it as untrusted. */
  detail?: string | null;
  message: string;
}
export interface ExtensionInvoke {
  args?: string[];
  command: string;
  /** The workspace, for an extension that runs one process a folder. */
  cwd?: string | null;
  id: string;
}
export interface Invoked {
  error?: TurnError | null;
  output: CommandOutput[];
  result: unknown;
  /** There was more output than is kept. */
  truncated: boolean;
}
export interface CommandOutput {
  content?: string;
  headers?: string[];
  /** `text`, `system` or `error`, with `content`; or `table`, with `headers` and `rows`. */
  kind?: string;
  rows?: string[][];
}
export type ExtensionList = Record<string, never>;
export interface Extensions {
  extensions: ExtensionInfo[];
}
export interface ExtensionInfo {
  bundled: boolean;
  error?: string | null;
  id: string;
  /** Whether it is an `[mcp.NAME]` entry of the config. */
  mcp?: boolean;
  pid?: number | null;
  /** Whether it is confined when it runs. */
  sandboxed?: boolean;
  state: ExtensionState;
}
export interface ExtensionReload {
  /** Where to look first for the variables that the extension's manifest names. */
  env?: Environment | null;
  /** By default, every extension that is running or that has tools or hooks. */
  id?: string | null;
}
export interface Reloaded {
  extensions: ExtensionInfo[];
  /** Those whose new process did not start. An old one that is still trusted runs on. */
  failed: Unavailable[];
}
/** An extension or provider that is missing from a listing, and why. */
export interface Unavailable {
  error: TurnError;
  id: string;
}
/** Takes an extension's grant away, and kills its processes. Only the command line grants. */
export interface ExtensionRevoke {
  id: string;
}
/** Finds the key that has this token. */
export interface KeyCheck {
  token: KeyToken;
}
export interface KeyChecked {
  /** Absent if no key has the token. */
  name?: string | null;
}
export interface MemoryDelete {
  ids: number[];
}
export interface MemoriesDeleted {
  deleted: number;
}
export interface MemoryList {
  /** The `next` of the page before. */
  after?: number | null;
  /** The workspace's folder. By default, every workspace's memories are listed. */
  cwd?: string | null;
}
/** Oldest first. */
export interface Memories {
  memories: Memory[];
  next?: number | null;
}
export interface Memory {
  created_at: string;
  id: number;
  /** `note`, or `tool_call`. */
  kind: string;
  text: string;
  workspace: string;
}
/** One call to a model, through the gate, with no session and no tool loop. */
export interface ModelStream {
  /** With these, even if none is set, the first event is `started`. */
  controls?: Controls | null;
  effort?: string | null;
  env?: Environment | null;
  messages: Message[];
  model: ModelId;
  /** If the provider speaks its API, the reply comes as `raw` events, in place of deltas. */
  original?: Original | null;
  /** It is asked for, but the reply is not checked against it. */
  output_schema?: {
    [k: string]: unknown;
  } | null;
  sampling?: Sampling | null;
  system?: string | null;
  /** Makes the call on behalf of an application's key, within its models and budgets. */
  token?: KeyToken | null;
  /** The caller's own. Their calls are in the reply, for the caller to run. */
  tools?: ToolSpec[];
  /** A W3C `traceparent`, whose trace its spans go on. */
  traceparent?: string | null;
}
/** Each of these is honoured, or else is named among the call's losses. */
export interface Controls {
  /**
   * Present if the caller places its own cache marks. That of a block is the `cache_control` of
   * its `provider_data`.
   */
  cache_control?: CacheMarks | null;
  frequency_penalty?: number | null;
  parallel_tool_calls?: boolean | null;
  presence_penalty?: number | null;
  prompt_cache_key?: string | null;
  response_format?: ResponseFormat | null;
  seed?: number | null;
  /** The reply ends before the first of these. Turnhouse sees to that if the provider does not. */
  stop?: string[];
  /** The names of the tools whose input the server is to hold to their schema. */
  strict?: string[];
  tool_choice?: ToolChoice | null;
  top_k?: number | null;
  top_p?: number | null;
  /** Set if the call must fail unless the `original` is sent. It is the error's message. */
  untranslatable?: string | null;
  /** The fields that only the `original` has. They are lost unless that is sent. */
  untranslated?: string[];
}
/** Anthropic's `cache_control`, for the end of the tools and of the system prompt. */
export interface CacheMarks {
  system?: unknown;
  /** How much of the system prompt comes before its mark. By default, all. */
  system_bytes?: number | null;
  tools?: unknown;
}
/** Asks for JSON: any object, or what the request's `output_schema` describes. */
export interface ResponseFormat {
  name?: string | null;
  strict?: boolean;
}
export interface Message {
  content: Content;
  role: Role;
}
export interface TextBlock {
  text: string;
  type: "text";
  /** Opaque to Turnhouse, which stores it and sends it back only to the provider that made it. */
  provider_data?: unknown;
}
export interface ThinkingBlock {
  signature?: string;
  thinking: string;
  type: "thinking";
  /** Opaque to Turnhouse, which stores it and sends it back only to the provider that made it. */
  provider_data?: unknown;
}
export interface ImageBlock {
  source: ImageSource;
  type: "image";
  /** Opaque to Turnhouse, which stores it and sends it back only to the provider that made it. */
  provider_data?: unknown;
}
export interface Base64ImageSource {
  data: string;
  media_type: string;
  type: "base64";
}
export interface DocumentBlock {
  type: "document";
  /** Turnhouse fills this in with the text. */
  pages?: number | null;
  source: ImageSource;
  /** Turnhouse fills this in, unless it is given. */
  text?: string | null;
  /** The file's name. */
  title?: string | null;
  /** Opaque to Turnhouse, which stores it and sends it back only to the provider that made it. */
  provider_data?: unknown;
}
export interface ToolUseBlock {
  type: "tool_use";
  id: string;
  input?: {
    [k: string]: unknown;
  };
  /**
   * Set by a provider that could not read the model's input. The call then gets an error
   * result and does not run. It is not stored.
   */
  input_fault?: InputFault | null;
  name: string;
  /** Opaque to Turnhouse, which stores it and sends it back only to the provider that made it. */
  provider_data?: unknown;
}
export interface ToolResultBlock {
  content: Content;
  is_error?: boolean;
  tool_use_id: string;
  type: "tool_result";
  /** Opaque to Turnhouse, which stores it and sends it back only to the provider that made it. */
  provider_data?: unknown;
}
/**
 * A request as its caller wrote it. A provider that speaks its API sends this in place of the
 * translation, and relays the server's own events.
 */
export interface Original {
  api: WireApi;
  /** The header `anthropic-beta`. */
  betas?: string | null;
  /** The body, less its history. */
  fields: {
    [k: string]: unknown;
  };
  /** The list that was its `messages` or its `input`. */
  history?: unknown[];
}
export interface Sampling {
  max_tokens?: number | null;
  temperature?: number | null;
}
export interface ToolSpec {
  description: string;
  /** Making a call twice is as making it once, so one that failed may be sent again. */
  idempotent?: boolean;
  input_schema: {
    [k: string]: unknown;
  };
  name: string;
  /** A call may run beside others. Otherwise it runs alone. */
  parallel?: boolean;
  /** The tool changes nothing. The host believes it only as far as the grant bears it out. */
  read_only?: boolean;
  /** A JSON pointer into the input. Parallel calls with one value there still run in order. */
  resource?: string | null;
  /** Shortens the session's `tool_timeout_ms` for this tool. */
  timeout_ms?: number | null;
}
export interface TokenCount {
  input_tokens: number;
}
export interface ModelList {
  /** Where to look for the keys that endpoints need to list their models. */
  env?: Environment | null;
  /** Asks only this `plugin`, `plugin:provider` or model, even if it does not seem to be in use. */
  only?: string | null;
  /** Lists only the models that this key may use. */
  token?: KeyToken | null;
}
export interface Models {
  /** The config's aliases, each with the model that it stands for. */
  aliases?: {
    [k: string]: string;
  };
  endpoints: EndpointInfo[];
  models: ModelInfo[];
  unavailable: Unavailable[];
}
export interface EndpointInfo {
  api_key_env?: string | null;
  /** It is built in, and the config does not mention it. */
  built_in?: boolean;
  /** `plugin:provider`. */
  id: string;
  /** Absent if it has no key. */
  key_source?: KeySource | null;
}
export interface ModelInfo {
  context_window?: number | null;
  context_window_source?: Source | null;
  /** Of `price`. Absent if the config has prices and names no `currency`. */
  currency?: string | null;
  effort_levels?: string[];
  /** `plugin:provider:model`. */
  id: string;
  images?: boolean | null;
  lifecycle?: Lifecycle;
  /** It is sent a PDF itself, and not the PDF's text. */
  pdfs?: boolean;
  price?: Price | null;
  price_source?: Source | null;
  /** In seconds since 1970. */
  released?: number | null;
  /** Its server passes the prompt on to a hosted service, as Ollama does for its cloud models. */
  remote?: boolean;
  streaming: boolean;
  tool_use: boolean;
}
/** What a million tokens cost. The cache's prices default to `input`. */
export interface Price {
  cache_read?: number | null;
  cache_write?: number | null;
  input: number;
  output: number;
}
/** Which model to use when the user has named none. */
export interface ModelPick {
  /** The folder that the session is to be in, whose project may name a model. */
  cwd?: string | null;
  env?: Environment | null;
}
export interface PickedModel {
  model: ModelId;
  /** For the user to read. Absent if the config names the model. */
  reason?: string | null;
}
/** What the policy says of each of these. With none, it gives all that the policy says. */
export interface PolicyExplain {
  /** A URL. */
  destination?: string | null;
  env?: Environment | null;
  extension?: string | null;
  /** `HOST:PORT`, or a host, which stands for its port 443. */
  host?: string | null;
  /** It is judged with the address that it has under `env`. */
  model?: ModelId | null;
  /** A call, written as a rule is: `shell(git push)`. */
  tool?: string | null;
}
export interface PolicyExplained {
  /** Whether no line forbids what was asked about. */
  allowed: boolean;
  /** Those that are in force. */
  files: string[];
  lines: PolicyLine[];
}
/** What one line of a policy says. */
export interface PolicyLine {
  allowed: boolean;
  file: string;
  line: number;
  /** In words. */
  says: string;
}
/** Summarises the whole history now. It waits in line, and is recorded, as a turn is. */
export interface SessionCompact {
  env?: Environment | null;
  /** Writes the summary, in place of the session's. */
  model?: ModelId | null;
  session_id: string;
}
export interface TurnResult {
  /** Of the calls to models whose price is known. */
  cost?: number | null;
  /** Of `cost`. Absent if the config has prices and names no `currency`. */
  currency?: string | null;
  /** How many of their calls a rule, a hook, the mode or the user denied, or nobody was there to allow. */
  denied_calls?: number;
  error?: TurnError | null;
  /** The first 100 files that it and its child agents changed, without their diffs. */
  files?: FileChange[];
  /** How many more they changed. */
  more_files?: number;
  /** That text as JSON, if the turn had an `output_schema`. */
  output?: unknown;
  /** How many times the model replied. */
  rounds: number;
  session_id: string;
  status: TurnStatus;
  /** The text of the turn's last assistant message. */
  text: string;
  turn_id: string;
  usage: Usage;
}
export interface FileChange {
  change: ChangeKind;
  /** A unified diff. There is none of a binary file, a very large change, or what undo does not cover. */
  diff?: string | null;
  path: string;
}
export interface SessionCreate {
  /** Absolute paths of further folders that tools may read and write. */
  add_dirs?: string[];
  /** Hosts that commands may reach, as in `network` under `[shell]`. */
  allow_hosts?: string[];
  /** Is added to the system prompt. */
  append_system?: string | null;
  approval?: Approval | null;
  /** Tools that the client runs itself, when it is sent `tool_requested`. */
  client_tools?: ClientTool[];
  /** The session's folder. By default, the working folder of the connected process. */
  cwd?: string | null;
  /** How hard the model should think, such as `low` or `high`. */
  effort?: string | null;
  env?: Environment | null;
  /** Tried in order when a call fails for good. By default, those of the config. */
  fallback_models?: ModelId[] | null;
  limits?: Limits | null;
  /** The history that it begins with. */
  messages?: Message[];
  /** For the client's own use. */
  metadata?: {
    [k: string]: unknown;
  } | null;
  model?: ModelId | null;
  sampling?: Sampling | null;
  /** Replaces the default system prompt, AGENTS.md included. */
  system?: string | null;
  title?: string | null;
  /** The only tools that are offered and may run. By default, all. */
  tools?: string[] | null;
  /** A `[workspaces.NAME]` of the config, which takes the place of `cwd`. */
  workspace?: string | null;
}
export interface ClientTool {
  description: string;
  input_schema: {
    [k: string]: unknown;
  };
  name: string;
  /** It changes nothing, so it needs no approval, and may run beside other calls. */
  read_only?: boolean;
}
/** A turn's limits. One left unset takes the value in the config, or else the default. */
export interface Limits {
  approval_timeout_ms?: number | null;
  max_parallel_tools?: number | null;
  max_response_bytes?: number | null;
  /** How often a provider call is made again after a failure that may pass. */
  max_retries?: number | null;
  max_rounds?: number | null;
  max_tool_calls?: number | null;
  max_tool_output_bytes?: number | null;
  /** In the config's `currency` if it has prices, and otherwise in USD. */
  max_turn_cost?: number | null;
  max_turn_output_bytes?: number | null;
  max_turn_tokens?: number | null;
  stage_timeout_ms?: number | null;
  stream_idle_ms?: number | null;
  tool_timeout_ms?: number | null;
  turn_timeout_ms?: number | null;
}
export interface SessionRef {
  session_id: string;
}
export interface SessionDelete {
  session_id: string;
}
/** What a session's turns have changed in its files. */
export interface SessionDiff {
  /** For the `via` command of a remote workspace. */
  env?: Environment | null;
  session_id: string;
  /** By default, all of its turns together. */
  turn_id?: string | null;
}
export interface FileChanges {
  files: FileChange[];
  /** Where else something may have changed, in words for the user. */
  notes?: string[];
  /** What has changed, and cannot be rewound. */
  uncovered?: KeptFile[];
}
/** A file that a rewind leaves as it is, or would. */
export interface KeptFile {
  path: string;
  reason: string;
}
export interface SessionFork {
  session_id: string;
  /** The last turn to keep. By default, the last that has finished. */
  turn_id?: string | null;
}
export interface SessionGet {
  /** The `next` of the page before. */
  after?: number | null;
  /** Or the first characters of one, at least four, that no other session has. */
  session_id: string;
}
export interface SessionPage {
  /** The turn that is running, then those that are queued. */
  active_turns: string[];
  approval?: Approval;
  /** Absent if the turns were paid for in more than one currency. */
  cost?: number | null;
  costs?: Costs;
  created_at: string;
  /** Of `cost`. Absent if the config has prices and names no `currency`. */
  currency?: string | null;
  cwd: string;
  /** The `seq` of each event on this page that cannot be read, and may have been a message. */
  damaged?: number[];
  /** The `seq` of the newest stored event; 0 if there is none. */
  last_seq: number;
  /** Those of turns that are rewound are left out. */
  messages: Message[];
  metadata?: {
    [k: string]: unknown;
  } | null;
  model?: ModelId | null;
  next?: number | null;
  /** The session that started this one as a child agent. */
  parent_id?: string | null;
  profile?: string | null;
  session_id: string;
  /** The start of the first prompt, unless it has been given another. */
  title: string;
  usage?: Usage;
  /** The time of its newest stored event. */
  used_at?: string | null;
  /** The configured workspace that it works in. */
  workspace?: string | null;
}
/** Ends one such command, with all that it has started. */
export interface SessionKill {
  process_id: string;
  session_id: string;
}
export interface SessionList {
  /** Only those that have a turn running or queued. */
  active?: boolean;
  /** The `next` of the page before. */
  after?: number | null;
  /** Only the sessions that work in this folder. */
  cwd?: string | null;
  /** The most sessions on a page, from 1 to 200, which is the default. */
  limit?: number | null;
  /** Only this session's children. */
  parent_id?: string | null;
  /** Only those that have each of these words in their title, a prompt or a reply, in any case. */
  query?: string | null;
  /** Ends the page after so long, even if it is empty, so that a long search can show its progress. */
  within_ms?: number | null;
}
/** Newest first. */
export interface Sessions {
  next?: number | null;
  sessions: SessionInfo[];
}
export interface SessionInfo {
  /** The turn that is running, then those that are queued. */
  active_turns: string[];
  approval?: Approval;
  created_at: string;
  cwd: string;
  /** The `seq` of the newest stored event; 0 if there is none. */
  last_seq: number;
  metadata?: {
    [k: string]: unknown;
  } | null;
  model?: ModelId | null;
  /** The session that started this one as a child agent. */
  parent_id?: string | null;
  profile?: string | null;
  session_id: string;
  /** The start of the first prompt, unless it has been given another. */
  title: string;
  /** The time of its newest stored event. */
  used_at?: string | null;
  /** The configured workspace that it works in. */
  workspace?: string | null;
}
/** Lists the commands of a session that have outlasted their calls. */
export interface SessionProcesses {
  session_id: string;
}
export interface Processes {
  processes: ProcessInfo[];
}
export interface ProcessInfo {
  /** The start of its command line. */
  command: string;
  /** On the machine that has the workspace. */
  pid: number;
  process_id: string;
  /** One that has ended is listed until the model has read its last output. */
  running: boolean;
  tty: boolean;
}
/** Undoes a turn and all that came after it. It is recorded as a turn, so it can be undone too. */
export interface SessionRewind {
  /** Whether the messages leave the history. It is true unless it is given. */
  conversation?: boolean | null;
  /** For the `via` command of a remote workspace. */
  env?: Environment | null;
  /** Whether files are put back. It is true unless it is given. */
  files?: boolean | null;
  /** Undoes the last rewind, in place of a turn. */
  redo?: boolean;
  session_id: string;
  /** By default, the last turn that is neither a rewind nor rewound. */
  turn_id?: string | null;
}
/** The session goes back to how it was just before a turn. The log keeps every event. */
export interface Rewound {
  conversation: boolean;
  /** Which parts were rewound. Neither was, if the rewind failed. */
  files: boolean;
  /** A file that went back only part of the way is here too. */
  kept: KeptFile[];
  /** Where else the turns may have changed something, in words for the user. */
  notes?: string[];
  /** Those of `restored` that did not exist before, and so are gone. */
  removed?: string[];
  restored: string[];
  /** The start of that turn's prompt. */
  title: string;
  /** The first turn that is undone. */
  to_turn_id: string;
  /** The rewind's own. */
  turn_id: string;
}
export interface SessionSubscribe {
  /** Stored events up to this `seq` are skipped. */
  after?: number | null;
  /** This subscriber answers `approval_requested`. */
  approver?: boolean;
  session_id: string;
  /** With `approver`: it also answers requests to widen the sandbox. */
  widen?: boolean;
}
/** Changes what is given, and leaves the rest. */
export interface SessionUpdate {
  /** It holds from the next turn. A session that was created `read_only` stays so. */
  approval?: Approval | null;
  /** For the client's own use. It replaces any that the session had. */
  metadata?: {
    [k: string]: unknown;
  } | null;
  session_id: string;
  title?: string | null;
}
/** Checks all of sessions.db, and rebuilds it without what is damaged. */
export type StoreRepair = Record<string, never>;
export interface StoreRepaired {
  /** What has been set aside since the last repair, and where, in sentences. Empty if nothing has. */
  damage: string[];
}
export interface ToolList {
  /** Lists only these, and starts only the extensions that could have them. */
  names?: string[] | null;
}
export interface Tools {
  tools: ToolInfo[];
  unavailable: Unavailable[];
}
export interface ToolInfo {
  description: string;
  /** The extension that has it; absent for a built-in tool. */
  extension?: string | null;
  health?: ToolHealth;
  input_schema: {
    [k: string]: unknown;
  };
  /** The name that the model sees. */
  name: string;
  /** Whether it runs without approval. */
  read_only: boolean;
}
/** How a tool has fared since the daemon started. */
export interface ToolHealth {
  /**
   * `closed` while calls go through, `open` while they are refused, and `half_open` when the
   * next one will be let through as a test.
   */
  breaker: string;
  calls: number;
  mean_latency_ms?: number | null;
  /** The share of calls whose result was not an error, from 0 to 1. */
  success_rate?: number | null;
}
/** Answers a `tool_requested`. Only the first answer is taken. */
export interface ToolResult {
  call_id: string;
  content: Content;
  is_error?: boolean;
  session_id: string;
}
export interface TurnCancel {
  turn_id: string;
}
export interface TurnRef {
  turn_id: string;
}
/** Moves the end of a turn's lease. One that has run out stays so. */
export interface TurnRenew {
  lease_until_ms: number;
  turn_id: string;
}
export interface TurnStart {
  /** Absolute paths of further folders that tools may read and write, in this turn. */
  add_dirs?: string[];
  /** Hosts that commands may reach, besides the session's, in this turn. */
  allow_hosts?: string[];
  /** Replaces the session's, for this turn; so do the next four. */
  append_system?: string | null;
  /** Replaces the session's for this turn, unless that is `read_only`. */
  approval?: Approval | null;
  effort?: string | null;
  /** Laid over the session's environment, for this turn. */
  env?: Environment | null;
  fallback_models?: ModelId[] | null;
  /** Starting a turn with a key that the session has seen returns the earlier turn. */
  key?: string | null;
  /**
   * It is interrupted at this time, in milliseconds since 1970, unless `turn.renew` gives a later one. The
   * session's background commands end with it.
   */
  lease_until_ms?: number | null;
  /** The MCP servers with `opt_in` whose tools this turn has. */
  mcp_servers?: string[];
  /** Becomes the session's model once it has replied. */
  model?: ModelId | null;
  /** The only models that it and its child agents may call, with `*` for any text. */
  only_models?: string[] | null;
  /** A JSON Schema that the last reply must match. The result then has `output`. */
  output_schema?: {
    [k: string]: unknown;
  } | null;
  /** Offers only what can change nothing, and asks the model for a plan. That is the result's text. */
  plan?: boolean;
  prompt: Content;
  sampling?: Sampling | null;
  session_id: string;
  stages?: Stages | null;
  system?: string | null;
  /** Narrows the session's tools, for this turn. */
  tools?: string[] | null;
  /** A W3C `traceparent`, whose trace its spans go on. */
  traceparent?: string | null;
}
/**
 * Makes a turn a task that is planned, worked on and reviewed. A stage that is left out here still
 * runs, with the turn's model.
 */
export interface Stages {
  /**
   * Pauses on the plan, with a request for approval whose `name` is `plan`. A refusal with a reason has
   * it changed. With nobody to ask, the plan is the turn's result.
   */
  confirm_plan?: boolean;
  /** Has a model write the final answer. Without it, the answer is the report that was approved. */
  finalize?: Stage | null;
  /** How often a review may send the work back. */
  max_revisions?: number | null;
  plan?: Stage;
  review?: Stage;
  work?: Stage;
}
export interface Stage {
  max_tool_calls?: number | null;
  model?: ModelId | null;
  /** These two can only narrow the session's `stage_timeout_ms` and `max_tool_calls`. */
  timeout_ms?: number | null;
}
export interface TurnSteer {
  prompt: Content;
  turn_id: string;
}
export interface TurnWait {
  turn_id: string;
}
/** Queues a workflow as a turn of the session. */
export interface WorkflowStart {
  approval?: Approval | null;
  env?: Environment | null;
  /** Text, or any JSON. It is added to every step's prompt. */
  input?: unknown;
  /** For the steps that name none, in place of the session's. */
  model?: ModelId | null;
  name: string;
  /** Keeps the steps that this session has already finished with the same input. */
  resume?: boolean;
  session_id: string;
}
export interface ApprovalRequest {
  /** Further hosts, as `HOST:PORT`, that the answer holds for. */
  also?: string[];
  approval_id: string;
  call_id: string;
  /** The child agent that asks. */
  child_session_id?: string | null;
  /** What a `write`, an `edit` or a `delete` would change, as a unified diff. */
  diff?: string | null;
  /** As it will run, after any hook has changed it. */
  input: {
    [k: string]: unknown;
  };
  name: string;
  /** The call that made this one, or that started the agent which did. */
  parent_id?: string | null;
  /** The file that the input's path leads to. */
  path?: string | null;
  /** The folder that an answer of `allow_project` holds for. Without it, that answer is refused. */
  project?: string | null;
  /** It is no request to run: the running tool `name` has this question for the user. */
  question?: AskUser | null;
  /** The rule or the hook's question that calls for it, if it is not the session's mode. */
  reason?: string | null;
  /** The size of the file that a `write` would replace, if that is on this machine. */
  replaces_bytes?: number | null;
  /**
   * The `allow` rules that would spare the user this question and those like it, such as for a
   * command's prefix.
   */
  rules?: string[];
  /** It is no tool call: a running command wants a `network` host or a `path`. */
  widens?: boolean;
}
/** A child agent's turn, which is in a session of its own. */
export interface ChildEnding {
  /** The `agent` or `workflow` call that started it. */
  call_id?: string | null;
  child_session_id: string;
  child_turn_id: string;
  cost?: number | null;
  /** Of `cost`. Absent if the config has prices and names no `currency`. */
  currency?: string | null;
  error?: TurnError | null;
  /** It is a step that an earlier run finished, so it has no `child_started` and adds nothing. */
  kept?: boolean;
  profile?: string | null;
  status: TurnStatus;
  step?: string | null;
  usage: Usage;
}
/** A child agent's turn, which is in a session of its own. */
export interface ChildTurn {
  /** The `agent` or `workflow` call that started it. */
  call_id?: string | null;
  child_session_id: string;
  child_turn_id: string;
  profile?: string | null;
  step?: string | null;
}
/** From here on, models are sent a summary in place of the older messages, which stay stored. */
export interface Compaction {
  cost?: number | null;
  /** Of `cost`. Absent if the config has prices and names no `currency`. */
  currency?: string | null;
  /** How many of the newest messages are still sent. */
  kept: number;
  /** The turn's prompt is still sent too. It was this many messages from the end. */
  pinned?: number | null;
  source: SummarySource;
  /** It takes the place of any earlier summary. */
  summary: string;
  tokens_after: number;
  /** Estimates of the history's size. */
  tokens_before: number;
  usage?: Usage | null;
}
/** Something has begun or ended. It has no content: the session's own events have that. */
export interface DaemonEvent {
  approval_id?: string | null;
  decision?: Decision | null;
  error_code?: ErrorCode | null;
  /** The tool that an approval is about. */
  name?: string | null;
  /** Of a child agent's session, as it is created. */
  parent_id?: string | null;
  /** Only `lagged` has none. */
  session_id?: string | null;
  status?: TurnStatus | null;
  turn_id?: string | null;
  type: DaemonEventKind;
}
export interface DaemonEventNotification {
  /** Ends the subscription. */
  error?: string | null;
  result?: DaemonEvent | null;
  subscription: number;
}
/** A PDF. A model that takes none is sent its text. */
export interface Document {
  /** Turnhouse fills this in with the text. */
  pages?: number | null;
  source: ImageSource;
  /** Turnhouse fills this in, unless it is given. */
  text?: string | null;
  /** The file's name. */
  title?: string | null;
}
export interface Ending {
  /** Of the calls to models whose price is known. */
  cost?: number | null;
  /** Of `cost`. Absent if the config has prices and names no `currency`. */
  currency?: string | null;
  /** How many of their calls a rule, a hook, the mode or the user denied, or nobody was there to allow. */
  denied_calls?: number;
  error?: TurnError | null;
  /** The first 100 files that it and its child agents changed, without their diffs. */
  files?: FileChange[];
  /** How many more they changed. */
  more_files?: number;
  /** That text as JSON, if the turn had an `output_schema`. */
  output?: unknown;
  /** How many times the model replied. */
  rounds: number;
  status: TurnStatus;
  /** The text of the turn's last assistant message. */
  text: string;
  usage: Usage;
}
/** The `data` of a sidecar's JSON-RPC error. */
export interface ErrorData {
  /** With `invalid_request`: what the server objects to, if it says. */
  blame?: Blame | null;
  /** The server's own code for the error, for the gateway's callers. */
  code?: string | null;
  kind: ErrorKind;
  /** The field that the server objects to. */
  param?: string | null;
  /** The server's own id for the request, for the audit log. */
  request_id?: string | null;
  retry_after_ms?: number | null;
}
export interface TurnQueuedEvent {
  prompt: Content;
  type: "turn_queued";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface TurnStartedEvent {
  type: "turn_started";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** A session's history is its `message` events, in order. */
export interface MessageEvent {
  content: Content;
  /** How many tokens the model takes, if that is known. */
  context_window?: number | null;
  cost?: number | null;
  cost_source?: Source | null;
  currency?: string | null;
  /** The model stood in for the turn's own, and does not become the session's. */
  fallback?: boolean;
  model?: ModelId | null;
  role: Role;
  stop_reason?: string | null;
  type: "message";
  usage?: Usage | null;
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/**
 * A call that is paid for, but whose reply does not join the history: the provider refused or
 * abandoned it, or it only tested what the provider accepts.
 */
export interface ReplyDiscardedEvent {
  cost?: number;
  cost_source?: Source;
  /** Absent if the config has prices and names no `currency`. */
  currency?: string | null;
  model: ModelId;
  type: "reply_discarded";
  usage: Usage;
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** A provider call failed and is made again. Discard this round's deltas. */
export interface RetryingEvent {
  type: "retrying";
  /** The number of the attempt that comes next, from 2. */
  attempt: number;
  delay_ms: number;
  /** The thinking blocks so far are sent to no model again. */
  drops_thinking?: boolean;
  error: TurnError;
  model: ModelId;
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface CompactedEvent {
  type: "compacted";
  cost?: number | null;
  /** Of `cost`. Absent if the config has prices and names no `currency`. */
  currency?: string | null;
  /** How many of the newest messages are still sent. */
  kept: number;
  /** The turn's prompt is still sent too. It was this many messages from the end. */
  pinned?: number | null;
  source: SummarySource;
  /** It takes the place of any earlier summary. */
  summary: string;
  tokens_after: number;
  /** Estimates of the history's size. */
  tokens_before: number;
  usage?: Usage | null;
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** Its lists have at most 200 paths each. */
export interface RewoundEvent {
  type: "rewound";
  conversation: boolean;
  /** Which parts were rewound. Neither was, if the rewind failed. */
  files: boolean;
  /** A file that went back only part of the way is here too. */
  kept: KeptFile[];
  /** Where else the turns may have changed something, in words for the user. */
  notes?: string[];
  /** Those of `restored` that did not exist before, and so are gone. */
  removed?: string[];
  restored: string[];
  /** The start of that turn's prompt. */
  title: string;
  /** The first turn that is undone. */
  to_turn_id: string;
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** A folder's instructions for the model, which join the message before this event. */
export interface InstructedEvent {
  path: string;
  text: string;
  type: "instructed";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** Tools that a search has found, and that are on offer from now on. */
export interface ToolsFoundEvent {
  names: string[];
  type: "tools_found";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface ToolStartedEvent {
  call_id: string;
  name: string;
  type: "tool_started";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** A call of one of the session's `client_tools` waits for `tool.result`. */
export interface ToolRequestedEvent {
  call_id: string;
  input: {
    [k: string]: unknown;
  };
  name: string;
  type: "tool_requested";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** A tool has reported tokens that it spent on a model of its own. They count toward the turn's. */
export interface ToolUsageEvent {
  call_id: string;
  type: "tool_usage";
  usage: Usage;
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface ToolFinishedEvent {
  call_id: string;
  content: Content;
  display?: unknown;
  is_error: boolean;
  type: "tool_finished";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** A prompt that joins the history before the next round. */
export interface SteeredEvent {
  prompt: Content;
  type: "steered";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** A staged task enters a stage. `revision` counts how often the work has been sent back. */
export interface StageEvent {
  name: string;
  revision: number;
  type: "stage";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface ChildStartedEvent {
  type: "child_started";
  /** The `agent` or `workflow` call that started it. */
  call_id?: string | null;
  child_session_id: string;
  child_turn_id: string;
  profile?: string | null;
  step?: string | null;
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface ChildFinishedEvent {
  type: "child_finished";
  /** The `agent` or `workflow` call that started it. */
  call_id?: string | null;
  child_session_id: string;
  child_turn_id: string;
  cost?: number | null;
  /** Of `cost`. Absent if the config has prices and names no `currency`. */
  currency?: string | null;
  error?: TurnError | null;
  /** It is a step that an earlier run finished, so it has no `child_started` and adds nothing. */
  kept?: boolean;
  profile?: string | null;
  status: TurnStatus;
  step?: string | null;
  usage: Usage;
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface ApprovalRequestedEvent {
  type: "approval_requested";
  /** Further hosts, as `HOST:PORT`, that the answer holds for. */
  also?: string[];
  approval_id: string;
  call_id: string;
  /** The child agent that asks. */
  child_session_id?: string | null;
  /** What a `write`, an `edit` or a `delete` would change, as a unified diff. */
  diff?: string | null;
  /** As it will run, after any hook has changed it. */
  input: {
    [k: string]: unknown;
  };
  name: string;
  /** The call that made this one, or that started the agent which did. */
  parent_id?: string | null;
  /** The file that the input's path leads to. */
  path?: string | null;
  /** The folder that an answer of `allow_project` holds for. Without it, that answer is refused. */
  project?: string | null;
  /** It is no request to run: the running tool `name` has this question for the user. */
  question?: AskUser | null;
  /** The rule or the hook's question that calls for it, if it is not the session's mode. */
  reason?: string | null;
  /** The size of the file that a `write` would replace, if that is on this machine. */
  replaces_bytes?: number | null;
  /**
   * The `allow` rules that would spare the user this question and those like it, such as for a
   * command's prefix.
   */
  rules?: string[];
  /** It is no tool call: a running command wants a `network` host or a `path`. */
  widens?: boolean;
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface ApprovalAnsweredEvent {
  approval_id: string;
  /** What an `allow_session` allows. */
  covers?: string | null;
  decided_by: string;
  decision: Decision;
  /** What the user said with a refusal. */
  reason?: string | null;
  /** The `allow` rules that hold for the rest of the session. */
  rules?: string[];
  type: "approval_answered";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** What hooks added to the system prompt, for the rest of the session. */
export interface InjectedEvent {
  text: string;
  type: "injected";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface TurnFinishedEvent {
  type: "turn_finished";
  /** Of the calls to models whose price is known. */
  cost?: number | null;
  /** Of `cost`. Absent if the config has prices and names no `currency`. */
  currency?: string | null;
  /** How many of their calls a rule, a hook, the mode or the user denied, or nobody was there to allow. */
  denied_calls?: number;
  error?: TurnError | null;
  /** The first 100 files that it and its child agents changed, without their diffs. */
  files?: FileChange[];
  /** How many more they changed. */
  more_files?: number;
  /** That text as JSON, if the turn had an `output_schema`. */
  output?: unknown;
  /** How many times the model replied. */
  rounds: number;
  status: TurnStatus;
  /** The text of the turn's last assistant message. */
  text: string;
  usage: Usage;
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** Something about an extension that the user should know, such as that it is left out. */
export interface NoticeEvent {
  extension: string;
  message: string;
  type: "notice";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface TextDeltaEvent {
  text: string;
  type: "text_delta";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface ThinkingDeltaEvent {
  text: string;
  type: "thinking_delta";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface ToolProgressEvent {
  call_id: string;
  message: string;
  nested?: NestedProgress | null;
  type: "tool_progress";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** A call that a tool made. It holds none of its input or output. */
export interface NestedProgress {
  call_id: string;
  ended: number;
  name: string;
  parent_id: string;
  phase: Phase;
  /** How many calls have been started, and have ended, beneath the model's. */
  started: number;
}
/** What a provider is doing before it can reply, such as a download. The counts are bytes. */
export interface ModelProgressEvent {
  done: number;
  task: string;
  total: number;
  type: "model_progress";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** This subscriber missed live-only events. It misses no stored one. */
export interface LaggedEvent {
  /** The deltas that follow begin at the start of the reply, so nothing of it is missing. */
  replays?: boolean;
  type: "lagged";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
/** It stands for a stored event that can no longer be read. Its `turn_id` is empty. */
export interface DamagedEvent {
  type: "damaged";
  /** When it was stored, in milliseconds since 1970. */
  at_ms?: number | null;
  /** The event's place in the session's log, from 1. A live-only event has none. */
  seq?: number | null;
  session_id: string;
  turn_id: string;
}
export interface EventNotification {
  /** Ends the subscription. */
  error?: string | null;
  result?: Event | null;
  subscription: number;
}
export interface ModelEnding {
  content: Block[];
  cost?: number | null;
  /** Of `cost`. Absent if the config has prices and names no `currency`. */
  currency?: string | null;
  error?: TurnError | null;
  /** What the call went without, as the audit log has it. */
  losses?: string[];
  /** What the user should know, such as an image that was left out. */
  notices?: string[];
  /** What the provider said of its error, for a caller that would try again. */
  reported?: ErrorData | null;
  stop_reason?: string | null;
  /** Which of `stop` ended the reply, where that is known. */
  stop_sequence?: string | null;
  usage?: Usage | null;
}
/** It comes just before the first piece of the reply, or before `finished`. */
export interface StartedModelEvent {
  /** The call's id in the audit log. */
  call_id: string;
  type: "started";
}
/** The JSON of one of the server's own events. None is ever left out. */
export interface RawModelEvent {
  data: string;
  type: "raw";
}
export interface TextDeltaModelEvent {
  text: string;
  type: "text_delta";
}
export interface ThinkingDeltaModelEvent {
  text: string;
  type: "thinking_delta";
}
/** The subscriber is too far behind, so no more deltas come. `finished` has the whole reply. */
export interface LaggedModelEvent {
  type: "lagged";
}
export interface FinishedModelEvent {
  type: "finished";
  content: Block[];
  cost?: number | null;
  /** Of `cost`. Absent if the config has prices and names no `currency`. */
  currency?: string | null;
  error?: TurnError | null;
  /** What the call went without, as the audit log has it. */
  losses?: string[];
  /** What the user should know, such as an image that was left out. */
  notices?: string[];
  /** What the provider said of its error, for a caller that would try again. */
  reported?: ErrorData | null;
  stop_reason?: string | null;
  /** Which of `stop` ended the reply, where that is known. */
  stop_sequence?: string | null;
  usage?: Usage | null;
}
export interface ModelEventNotification {
  /** Ends the subscription. */
  error?: string | null;
  result?: ModelEvent | null;
  subscription: number;
}
export interface Retry {
  /** The number of the attempt that comes next, from 2. */
  attempt: number;
  delay_ms: number;
  /** The thinking blocks so far are sent to no model again. */
  drops_thinking?: boolean;
  error: TurnError;
  model: ModelId;
}
/** The session goes back to how it was just before a turn. The log keeps every event. */
export interface Rewind {
  conversation: boolean;
  /** Which parts were rewound. Neither was, if the rewind failed. */
  files: boolean;
  /** A file that went back only part of the way is here too. */
  kept: KeptFile[];
  /** Where else the turns may have changed something, in words for the user. */
  notes?: string[];
  /** Those of `restored` that did not exist before, and so are gone. */
  removed?: string[];
  restored: string[];
  /** The start of that turn's prompt. */
  title: string;
  /** The first turn that is undone. */
  to_turn_id: string;
}
export interface ToolUse {
  id: string;
  input?: {
    [k: string]: unknown;
  };
  /**
   * Set by a provider that could not read the model's input. The call then gets an error
   * result and does not run. It is not stored.
   */
  input_fault?: InputFault | null;
  name: string;
}
export interface SessionOptions {
  /** Absolute paths of further folders that tools may read and write. */
  add_dirs?: string[];
  /** Hosts that commands may reach, as in `network` under `[shell]`. */
  allow_hosts?: string[];
  /** Is added to the system prompt. */
  append_system?: string | null;
  approval?: Approval | null;
  /** The session's folder. By default, the working folder of the connected process. */
  cwd?: string | null;
  /** How hard the model should think, such as `low` or `high`. */
  effort?: string | null;
  env?: Environment | null;
  /** Tried in order when a call fails for good. By default, those of the config. */
  fallback_models?: ModelId[] | null;
  limits?: Limits | null;
  /** The history that it begins with. */
  messages?: Message[];
  /** For the client's own use. */
  metadata?: {
    [k: string]: unknown;
  } | null;
  model?: ModelId | null;
  sampling?: Sampling | null;
  /** Replaces the default system prompt, AGENTS.md included. */
  system?: string | null;
  title?: string | null;
  /** A `[workspaces.NAME]` of the config, which takes the place of `cwd`. */
  workspace?: string | null;
}
export interface TurnOptions {
  /** Absolute paths of further folders that tools may read and write, in this turn. */
  add_dirs?: string[];
  /** Hosts that commands may reach, besides the session's, in this turn. */
  allow_hosts?: string[];
  /** Replaces the session's, for this turn; so do the next four. */
  append_system?: string | null;
  /** Replaces the session's for this turn, unless that is `read_only`. */
  approval?: Approval | null;
  effort?: string | null;
  /** Laid over the session's environment, for this turn. */
  env?: Environment | null;
  fallback_models?: ModelId[] | null;
  /** Starting a turn with a key that the session has seen returns the earlier turn. */
  key?: string | null;
  /**
   * It is interrupted at this time, in milliseconds since 1970, unless `turn.renew` gives a later one. The
   * session's background commands end with it.
   */
  lease_until_ms?: number | null;
  /** The MCP servers with `opt_in` whose tools this turn has. */
  mcp_servers?: string[];
  /** Becomes the session's model once it has replied. */
  model?: ModelId | null;
  /** The only models that it and its child agents may call, with `*` for any text. */
  only_models?: string[] | null;
  /** A JSON Schema that the last reply must match. The result then has `output`. */
  output_schema?: {
    [k: string]: unknown;
  } | null;
  /** Offers only what can change nothing, and asks the model for a plan. That is the result's text. */
  plan?: boolean;
  sampling?: Sampling | null;
  stages?: Stages | null;
  system?: string | null;
  /** Narrows the session's tools, for this turn. */
  tools?: string[] | null;
  /** A W3C `traceparent`, whose trace its spans go on. */
  traceparent?: string | null;
}
