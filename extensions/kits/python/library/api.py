"""The types of the socket API.

Generated from docs/schemas/api.json by scripts/generate-types. Do not edit.
"""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict


class Amounts(TypedDict):
    """It has those that its budget limits."""

    calls: NotRequired[int | None]
    cost: NotRequired[float | None]
    tokens: NotRequired[int | None]


Approval: TypeAlias = Literal["ask", "auto", "read_only"]
"""What happens to a call of a tool that is not read-only."""


class ApprovalList(TypedDict):
    """Lists the requests that are waiting for an answer, oldest first."""


class AskUser(TypedDict):
    message: NotRequired[str]
    schema: NotRequired[dict[str, Any] | None]
    """The JSON Schema of a flat object, which the user fills in."""
    url: NotRequired[str | None]
    """A page for the user to visit. Turnhouse shows its address, and never opens it."""


class AuditCall(TypedDict):
    approvals: list[Any]
    """The tools and connections that a user decided on."""
    call_id: str
    connections: list[Any]
    """Those of its turn's commands, and those of its plugin while it ran."""
    intent: NotRequired[Any]
    """Null for a call that was blocked."""
    outcome: NotRequired[Any]
    """Null while it is running."""
    request: NotRequired[dict[str, Any] | None]
    """The copy of the request, if one was kept."""
    request_error: NotRequired[str | None]
    """Why the copy cannot be read."""
    request_verified: NotRequired[bool | None]
    """Whether that copy matches the log's digest."""
    tools: list[Any]
    """Those of its whole turn."""
    trust: NotRequired[Any]
    """The last change to its plugin's trust before it. A bundled one may have none."""
    turn: NotRequired[Any]
    """`{session_id, turn_id, calls}`, unless it was made outside any turn."""


class AuditFilter(TypedDict):
    """A record passes if it meets all that is given."""

    events: NotRequired[list[str]]
    """Any of these kinds of record."""
    host: NotRequired[str | None]
    """As `audit.hosts` gives it, with `*` for any text."""
    key: NotRequired[str | None]
    """The name of an application's key."""
    model: NotRequired[str | None]
    """A model's id, with `*` for any text."""
    outcomes: NotRequired[list[str]]
    """Any of these, as a record's `outcome` or its `decision`."""
    plugin: NotRequired[str | None]
    project: NotRequired[str | None]
    """That folder, or one beneath it."""
    session_id: NotRequired[str | None]
    since: NotRequired[str | None]
    """A day, a time, or a span back from now such as `7d`. In UTC, unless it has an offset."""
    until: NotRequired[str | None]
    """As `since`. A day is taken in whole."""


class AuditGet(TypedDict):
    """Joins one call to a model to the records around it."""

    call_id: str


class AuditHosts(TypedDict):
    """Adds up what went to each host."""

    filter: NotRequired[AuditFilter]


class AuditList(TypedDict):
    after: NotRequired[int | None]
    """Only those with a higher `seq`, or with `newest_first` a lower one."""
    filter: NotRequired[AuditFilter | None]
    limit: NotRequired[int | None]
    """The most records on a page, from 1 to 1,000, which is the default."""
    newest_first: NotRequired[bool]
    session_id: NotRequired[str | None]
    """Only this session's records."""


class AuditRecords(TypedDict):
    next: NotRequired[int | None]
    """The next page's `after`."""
    records: list[Any]
    """As they stand in the log. Oldest first, unless `newest_first` was set."""


class AuditVerified(TypedDict):
    checkpointed: bool
    """Whether the log's end was checked against the store's copy of it."""
    fault: NotRequired[str | None]
    """Which record is the first bad one, and what is wrong with it."""
    ok: bool
    records: int
    """How many records chain up, before the fault if there is one."""
    torn_lines: int
    """How many lines a crash has cut short. They are no fault."""


class AuditVerify(TypedDict):
    """Checks the whole chain."""


class Blame1(TypedDict):
    """The definition of the tool with this name."""

    tool: str


Blame: TypeAlias = Blame1 | Literal["tools"] | Literal["settings"]
"""The part of a request that a server objects to. It tells the host what is worth changing."""


class TextBlock(TypedDict):
    text: str
    type: Literal["text"]
    provider_data: NotRequired[Any]
    """Opaque to Turnhouse, which stores it and sends it back only to the provider that made it."""


class ThinkingBlock(TypedDict):
    signature: NotRequired[str]
    thinking: str
    type: Literal["thinking"]
    provider_data: NotRequired[Any]
    """Opaque to Turnhouse, which stores it and sends it back only to the provider that made it."""


class BudgetList(TypedDict):
    pass


class CacheMarks(TypedDict):
    """Anthropic's `cache_control`, for the end of the tools and of the system prompt."""

    system: NotRequired[Any]
    system_bytes: NotRequired[int | None]
    """How much of the system prompt comes before its mark. By default, all."""
    tools: NotRequired[Any]


ChangeKind: TypeAlias = Literal["created", "deleted", "modified"]


class ChildTurn(TypedDict):
    """A child agent's turn, which is in a session of its own."""

    call_id: NotRequired[str | None]
    """The `agent` or `workflow` call that started it."""
    child_session_id: str
    child_turn_id: str
    profile: NotRequired[str | None]
    step: NotRequired[str | None]


class ClientTool(TypedDict):
    description: str
    input_schema: dict[str, Any]
    name: str
    read_only: NotRequired[bool]
    """It changes nothing, so it needs no approval, and may run beside other calls."""


class CommandExpand(TypedDict):
    """Gives the prompt that a slash command stands for."""

    arguments: NotRequired[str]
    """What the user typed after the name."""
    cwd: NotRequired[str | None]
    name: str
    """`NAME`, or `EXTENSION:NAME`."""


class CommandInfo(TypedDict):
    description: str
    extension: NotRequired[str | None]
    """Unless it is a prompt, it is then run with `extension.invoke`. With neither, it is a workflow."""
    name: str
    prompt: NotRequired[bool]
    """It stands for a prompt, which `command.expand` gives."""


class CommandList(TypedDict):
    """
    Lists what a client can offer as slash commands. It starts no sidecar, so it has the prompts only of
    those MCP servers that have run.
    """

    cwd: NotRequired[str | None]
    """The workspace, for an MCP server that runs one process a folder."""


class CommandOutput(TypedDict):
    content: NotRequired[str]
    headers: NotRequired[list[str]]
    kind: NotRequired[str]
    """`text`, `system` or `error`, with `content`; or `table`, with `headers` and `rows`."""
    rows: NotRequired[list[list[str]]]


class Commands(TypedDict):
    commands: list[CommandInfo]


class ConfigReloaded(TypedDict):
    changed: bool
    needs_restart: list[str]
    """The keys whose new values hold only after a restart."""


DaemonEventKind: TypeAlias = Literal[
    "session_created",
    "session_deleted",
    "turn_queued",
    "turn_started",
    "turn_finished",
    "approval_requested",
    "approval_answered",
    "lagged",
]


class DaemonInfo(TypedDict):
    api_version: int
    pid: int
    policy: NotRequired[str | None]
    """What `TURNHOUSE_POLICY` named when it started."""
    version: str


class DaemonRestart(TypedDict):
    """Takes no more turns, waits for those that it has, and then becomes `program`."""

    program: str


class DaemonShutdown(TypedDict):
    pass


class DaemonStatus(TypedDict):
    pass


class DaemonSubscribe(TypedDict):
    """Follows all sessions from now on."""

    approver: NotRequired[bool]
    """This subscriber answers the requests for approval of every session."""
    widen: NotRequired[bool]
    """With `approver`: it also answers requests to widen the sandbox."""


Decision: TypeAlias = Literal["allow", "deny", "allow_session", "allow_project"]


Environment: TypeAlias = dict[str, str]
"""A client's environment variables. The daemon keeps them in memory only."""


ErrorCode: TypeAlias = Literal[
    "model_unknown",
    "untrusted",
    "trust_disabled",
    "trust_unreadable",
    "audit_unavailable",
    "sidecar_unavailable",
    "sidecar_crashed",
    "provider_error",
    "timeout",
    "budget_exceeded",
    "loop_detected",
    "context_overflow",
    "output_invalid",
    "review_rejected",
    "workspace_unavailable",
    "storage",
    "interrupted",
    "refused",
    "blocked",
    "guard_unavailable",
    "policy_denied",
]


ErrorKind: TypeAlias = Literal[
    "rate_limited",
    "overloaded",
    "unavailable",
    "auth",
    "context_overflow",
    "invalid_request",
    "other",
    "stale_thinking",
    "refused",
    "untranslatable",
]


class TurnStartedEvent(TypedDict):
    type: Literal["turn_started"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class InstructedEvent(TypedDict):
    """A folder's instructions for the model, which join the message before this event."""

    path: str
    text: str
    type: Literal["instructed"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class ToolsFoundEvent(TypedDict):
    """Tools that a search has found, and that are on offer from now on."""

    names: list[str]
    type: Literal["tools_found"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class ToolStartedEvent(TypedDict):
    call_id: str
    name: str
    type: Literal["tool_started"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class ToolRequestedEvent(TypedDict):
    """A call of one of the session's `client_tools` waits for `tool.result`."""

    call_id: str
    input: dict[str, Any]
    name: str
    type: Literal["tool_requested"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class StageEvent(TypedDict):
    """A staged task enters a stage. `revision` counts how often the work has been sent back."""

    name: str
    revision: int
    type: Literal["stage"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class ChildStartedEvent(TypedDict):
    type: Literal["child_started"]
    call_id: NotRequired[str | None]
    """The `agent` or `workflow` call that started it."""
    child_session_id: str
    child_turn_id: str
    profile: NotRequired[str | None]
    step: NotRequired[str | None]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class ApprovalRequestedEvent(TypedDict):
    type: Literal["approval_requested"]
    also: NotRequired[list[str]]
    """Further hosts, as `HOST:PORT`, that the answer holds for."""
    approval_id: str
    call_id: str
    child_session_id: NotRequired[str | None]
    """The child agent that asks."""
    diff: NotRequired[str | None]
    """What a `write`, an `edit` or a `delete` would change, as a unified diff."""
    input: dict[str, Any]
    """As it will run, after any hook has changed it."""
    name: str
    parent_id: NotRequired[str | None]
    """The call that made this one, or that started the agent which did."""
    path: NotRequired[str | None]
    """The file that the input's path leads to."""
    project: NotRequired[str | None]
    """The folder that an answer of `allow_project` holds for. Without it, that answer is refused."""
    question: NotRequired[AskUser | None]
    """It is no request to run: the running tool `name` has this question for the user."""
    reason: NotRequired[str | None]
    """The rule or the hook's question that calls for it, if it is not the session's mode."""
    replaces_bytes: NotRequired[int | None]
    """The size of the file that a `write` would replace, if that is on this machine."""
    rules: NotRequired[list[str]]
    """
    The `allow` rules that would spare the user this question and those like it, such as for a
    command's prefix.
    """
    widens: NotRequired[bool]
    """It is no tool call: a running command wants a `network` host or a `path`."""
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class ApprovalAnsweredEvent(TypedDict):
    approval_id: str
    covers: NotRequired[str | None]
    """What an `allow_session` allows."""
    decided_by: str
    decision: Decision
    reason: NotRequired[str | None]
    """What the user said with a refusal."""
    rules: NotRequired[list[str]]
    """The `allow` rules that hold for the rest of the session."""
    type: Literal["approval_answered"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class InjectedEvent(TypedDict):
    """What hooks added to the system prompt, for the rest of the session."""

    text: str
    type: Literal["injected"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class NoticeEvent(TypedDict):
    """Something about an extension that the user should know, such as that it is left out."""

    extension: str
    message: str
    type: Literal["notice"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class TextDeltaEvent(TypedDict):
    text: str
    type: Literal["text_delta"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class ThinkingDeltaEvent(TypedDict):
    text: str
    type: Literal["thinking_delta"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class ModelProgressEvent(TypedDict):
    """What a provider is doing before it can reply, such as a download. The counts are bytes."""

    done: int
    task: str
    total: int
    type: Literal["model_progress"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class LaggedEvent(TypedDict):
    """This subscriber missed live-only events. It misses no stored one."""

    replays: NotRequired[bool]
    """The deltas that follow begin at the start of the reply, so nothing of it is missing."""
    type: Literal["lagged"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class DamagedEvent(TypedDict):
    """It stands for a stored event that can no longer be read. Its `turn_id` is empty."""

    type: Literal["damaged"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class Expanded(TypedDict):
    prompt: NotRequired[str | None]
    """None if no prompt has that name."""


class ExtensionDisable(TypedDict):
    """Refuses every new call to an extension. Only the command line enables it again."""

    id: str
    reason: NotRequired[str | None]
    """Shown with each refusal."""


class ExtensionGet(TypedDict):
    id: str
    start: NotRequired[bool]
    """Starts it first, if it is trusted and has not said what it has."""


class ExtensionInvoke(TypedDict):
    args: NotRequired[list[str]]
    command: str
    cwd: NotRequired[str | None]
    """The workspace, for an extension that runs one process a folder."""
    id: str


class ExtensionList(TypedDict):
    pass


class ExtensionReload(TypedDict):
    env: NotRequired[Environment | None]
    """Where to look first for the variables that the extension's manifest names."""
    id: NotRequired[str | None]
    """By default, every extension that is running or that has tools or hooks."""


class ExtensionRevoke(TypedDict):
    """Takes an extension's grant away, and kills its processes. Only the command line grants."""

    id: str


ExtensionState: TypeAlias = Literal[
    "untrusted", "disabled", "invalid", "stopped", "starting", "running", "backoff"
]


class FileChange(TypedDict):
    change: ChangeKind
    diff: NotRequired[str | None]
    """A unified diff. There is none of a binary file, a very large change, or what undo does not cover."""
    path: str


Granted = TypedDict(
    "Granted",
    {
        "at": str,
        "digest": str,
        "from": NotRequired[str | None],
        "guards": bool,
        "may": list[str],
        "version": NotRequired[str | None],
    },
)


class HostReached(TypedDict):
    """What one plugin, for one project, has sent to one host."""

    calls: int
    """Calls to models, and requests for a list of them."""
    connections: int
    """Those that were allowed through the proxy or the key relay."""
    host: str
    """With its port, unless that is 80 or 443."""
    last_at: str
    """The time of the newest of these records."""
    plugin: NotRequired[str | None]
    """A command's connections have none."""
    project: NotRequired[str | None]
    received_bytes: int
    refusals: int
    """The calls and connections that were refused, and so never left."""
    request_bytes: int
    """The size of those calls' requests, as JSON."""
    sent_bytes: int
    """Of the connections that have ended."""


class HostsReached(TypedDict):
    hosts: list[HostReached]


class Base64ImageSource(TypedDict):
    data: str
    media_type: str
    type: Literal["base64"]


ImageSource: TypeAlias = Base64ImageSource


InputFault: TypeAlias = Literal["cut", "malformed"]


class KeptFile(TypedDict):
    """A file that a rewind leaves as it is, or would."""

    path: str
    reason: str


class KeyChecked(TypedDict):
    name: NotRequired[str | None]
    """Absent if no key has the token."""


KeySource: TypeAlias = Literal["client", "daemon", "file", "command"]


KeyToken: TypeAlias = str
"""The secret of an application's key."""


Lifecycle: TypeAlias = Literal["retired", "active", "deprecated"]


class Limits(TypedDict):
    """A turn's limits. One left unset takes the value in the config, or else the default."""

    approval_timeout_ms: NotRequired[int | None]
    max_parallel_tools: NotRequired[int | None]
    max_response_bytes: NotRequired[int | None]
    max_retries: NotRequired[int | None]
    """How often a provider call is made again after a failure that may pass."""
    max_rounds: NotRequired[int | None]
    max_tool_calls: NotRequired[int | None]
    max_tool_output_bytes: NotRequired[int | None]
    max_turn_cost: NotRequired[float | None]
    """In the config's `currency` if it has prices, and otherwise in USD."""
    max_turn_output_bytes: NotRequired[int | None]
    max_turn_tokens: NotRequired[int | None]
    stage_timeout_ms: NotRequired[int | None]
    stream_idle_ms: NotRequired[int | None]
    tool_timeout_ms: NotRequired[int | None]
    turn_timeout_ms: NotRequired[int | None]


class MemoriesDeleted(TypedDict):
    deleted: int


class Memory(TypedDict):
    created_at: str
    id: int
    kind: str
    """`note`, or `tool_call`."""
    text: str
    workspace: str


class MemoryDelete(TypedDict):
    ids: list[int]


class MemoryList(TypedDict):
    after: NotRequired[int | None]
    """The `next` of the page before."""
    cwd: NotRequired[str | None]
    """The workspace's folder. By default, every workspace's memories are listed."""


class StartedModelEvent(TypedDict):
    """It comes just before the first piece of the reply, or before `finished`."""

    call_id: str
    """The call's id in the audit log."""
    type: Literal["started"]


class RawModelEvent(TypedDict):
    """The JSON of one of the server's own events. None is ever left out."""

    data: str
    type: Literal["raw"]


class TextDeltaModelEvent(TypedDict):
    text: str
    type: Literal["text_delta"]


class ThinkingDeltaModelEvent(TypedDict):
    text: str
    type: Literal["thinking_delta"]


class LaggedModelEvent(TypedDict):
    """The subscriber is too far behind, so no more deltas come. `finished` has the whole reply."""

    type: Literal["lagged"]


ModelId: TypeAlias = str
"""
`plugin:provider:model`, split at the first two colons.

It may also be an alias from the daemon's config, which has no plugin and no provider. `parse`
takes only the full form, and [`or_alias`](Self::or_alias) either.
"""


class ModelList(TypedDict):
    env: NotRequired[Environment | None]
    """Where to look for the keys that endpoints need to list their models."""
    only: NotRequired[str | None]
    """Asks only this `plugin`, `plugin:provider` or model, even if it does not seem to be in use."""
    token: NotRequired[KeyToken | None]
    """Lists only the models that this key may use."""


class ModelPick(TypedDict):
    """Which model to use when the user has named none."""

    cwd: NotRequired[str | None]
    """The folder that the session is to be in, whose project may name a model."""
    env: NotRequired[Environment | None]


class PendingApproval(TypedDict):
    also: NotRequired[list[str]]
    """Further hosts, as `HOST:PORT`, that the answer holds for."""
    approval_id: str
    call_id: str
    child_session_id: NotRequired[str | None]
    """The child agent that asks."""
    diff: NotRequired[str | None]
    """What a `write`, an `edit` or a `delete` would change, as a unified diff."""
    input: dict[str, Any]
    """As it will run, after any hook has changed it."""
    name: str
    parent_id: NotRequired[str | None]
    """The call that made this one, or that started the agent which did."""
    path: NotRequired[str | None]
    """The file that the input's path leads to."""
    project: NotRequired[str | None]
    """The folder that an answer of `allow_project` holds for. Without it, that answer is refused."""
    question: NotRequired[AskUser | None]
    """It is no request to run: the running tool `name` has this question for the user."""
    reason: NotRequired[str | None]
    """The rule or the hook's question that calls for it, if it is not the session's mode."""
    replaces_bytes: NotRequired[int | None]
    """The size of the file that a `write` would replace, if that is on this machine."""
    rules: NotRequired[list[str]]
    """
    The `allow` rules that would spare the user this question and those like it, such as for a
    command's prefix.
    """
    session_id: str
    widens: NotRequired[bool]
    """It is no tool call: a running command wants a `network` host or a `path`."""


Period: TypeAlias = Literal["minute", "day", "month"]
"""The time that a budget covers: the last 60 seconds, or the day or the month in UTC."""


Phase: TypeAlias = Literal["finished", "failed", "started"]


class PickedModel(TypedDict):
    model: ModelId
    reason: NotRequired[str | None]
    """For the user to read. Absent if the config names the model."""


class PolicyExplain(TypedDict):
    """What the policy says of each of these. With none, it gives all that the policy says."""

    destination: NotRequired[str | None]
    """A URL."""
    env: NotRequired[Environment | None]
    extension: NotRequired[str | None]
    host: NotRequired[str | None]
    """`HOST:PORT`, or a host, which stands for its port 443."""
    model: NotRequired[ModelId | None]
    """It is judged with the address that it has under `env`."""
    tool: NotRequired[str | None]
    """A call, written as a rule is: `shell(git push)`."""


class PolicyLine(TypedDict):
    """What one line of a policy says."""

    allowed: bool
    file: str
    line: int
    says: str
    """In words."""


class Price(TypedDict):
    """What a million tokens cost. The cache's prices default to `input`."""

    cache_read: NotRequired[float | None]
    cache_write: NotRequired[float | None]
    input: float
    output: float


class ProcessInfo(TypedDict):
    command: str
    """The start of its command line."""
    pid: int
    """On the machine that has the workspace."""
    process_id: str
    running: bool
    """One that has ended is listed until the model has read its last output."""
    tty: bool


class Processes(TypedDict):
    processes: list[ProcessInfo]


class ResponseFormat(TypedDict):
    """Asks for JSON: any object, or what the request's `output_schema` describes."""

    name: NotRequired[str | None]
    strict: NotRequired[bool]


class Rewind(TypedDict):
    """The session goes back to how it was just before a turn. The log keeps every event."""

    conversation: bool
    files: bool
    """Which parts were rewound. Neither was, if the rewind failed."""
    kept: list[KeptFile]
    """A file that went back only part of the way is here too."""
    notes: NotRequired[list[str]]
    """Where else the turns may have changed something, in words for the user."""
    removed: NotRequired[list[str]]
    """Those of `restored` that did not exist before, and so are gone."""
    restored: list[str]
    title: str
    """The start of that turn's prompt."""
    to_turn_id: str
    """The first turn that is undone."""


class Rewound(TypedDict):
    """The session goes back to how it was just before a turn. The log keeps every event."""

    conversation: bool
    files: bool
    """Which parts were rewound. Neither was, if the rewind failed."""
    kept: list[KeptFile]
    """A file that went back only part of the way is here too."""
    notes: NotRequired[list[str]]
    """Where else the turns may have changed something, in words for the user."""
    removed: NotRequired[list[str]]
    """Those of `restored` that did not exist before, and so are gone."""
    restored: list[str]
    title: str
    """The start of that turn's prompt."""
    to_turn_id: str
    """The first turn that is undone."""
    turn_id: str
    """The rewind's own."""


Role: TypeAlias = Literal["user", "assistant"]


class Sampling(TypedDict):
    max_tokens: NotRequired[int | None]
    temperature: NotRequired[float | None]


class SessionCompact(TypedDict):
    """Summarises the whole history now. It waits in line, and is recorded, as a turn is."""

    env: NotRequired[Environment | None]
    model: NotRequired[ModelId | None]
    """Writes the summary, in place of the session's."""
    session_id: str


class SessionDelete(TypedDict):
    session_id: str


class SessionDiff(TypedDict):
    """What a session's turns have changed in its files."""

    env: NotRequired[Environment | None]
    """For the `via` command of a remote workspace."""
    session_id: str
    turn_id: NotRequired[str | None]
    """By default, all of its turns together."""


class SessionFork(TypedDict):
    session_id: str
    turn_id: NotRequired[str | None]
    """The last turn to keep. By default, the last that has finished."""


class SessionGet(TypedDict):
    after: NotRequired[int | None]
    """The `next` of the page before."""
    session_id: str
    """Or the first characters of one, at least four, that no other session has."""


class SessionInfo(TypedDict):
    active_turns: list[str]
    """The turn that is running, then those that are queued."""
    approval: NotRequired[Approval]
    created_at: str
    cwd: str
    last_seq: int
    """The `seq` of the newest stored event; 0 if there is none."""
    metadata: NotRequired[dict[str, Any] | None]
    model: NotRequired[ModelId | None]
    parent_id: NotRequired[str | None]
    """The session that started this one as a child agent."""
    profile: NotRequired[str | None]
    session_id: str
    title: str
    """The start of the first prompt, unless it has been given another."""
    used_at: NotRequired[str | None]
    """The time of its newest stored event."""
    workspace: NotRequired[str | None]
    """The configured workspace that it works in."""


class SessionKill(TypedDict):
    """Ends one such command, with all that it has started."""

    process_id: str
    session_id: str


class SessionList(TypedDict):
    active: NotRequired[bool]
    """Only those that have a turn running or queued."""
    after: NotRequired[int | None]
    """The `next` of the page before."""
    cwd: NotRequired[str | None]
    """Only the sessions that work in this folder."""
    limit: NotRequired[int | None]
    """The most sessions on a page, from 1 to 200, which is the default."""
    parent_id: NotRequired[str | None]
    """Only this session's children."""
    query: NotRequired[str | None]
    """Only those that have each of these words in their title, a prompt or a reply, in any case."""
    within_ms: NotRequired[int | None]
    """Ends the page after so long, even if it is empty, so that a long search can show its progress."""


class SessionProcesses(TypedDict):
    """Lists the commands of a session that have outlasted their calls."""

    session_id: str


class SessionRef(TypedDict):
    session_id: str


class SessionRewind(TypedDict):
    """Undoes a turn and all that came after it. It is recorded as a turn, so it can be undone too."""

    conversation: NotRequired[bool | None]
    """Whether the messages leave the history. It is true unless it is given."""
    env: NotRequired[Environment | None]
    """For the `via` command of a remote workspace."""
    files: NotRequired[bool | None]
    """Whether files are put back. It is true unless it is given."""
    redo: NotRequired[bool]
    """Undoes the last rewind, in place of a turn."""
    session_id: str
    turn_id: NotRequired[str | None]
    """By default, the last turn that is neither a rewind nor rewound."""


class SessionSubscribe(TypedDict):
    after: NotRequired[int | None]
    """Stored events up to this `seq` are skipped."""
    approver: NotRequired[bool]
    """This subscriber answers `approval_requested`."""
    session_id: str
    widen: NotRequired[bool]
    """With `approver`: it also answers requests to widen the sandbox."""


class SessionUpdate(TypedDict):
    """Changes what is given, and leaves the rest."""

    approval: NotRequired[Approval | None]
    """It holds from the next turn. A session that was created `read_only` stays so."""
    metadata: NotRequired[dict[str, Any] | None]
    """For the client's own use. It replaces any that the session had."""
    session_id: str
    title: NotRequired[str | None]


class Sessions(TypedDict):
    """Newest first."""

    next: NotRequired[int | None]
    sessions: list[SessionInfo]


Source: TypeAlias = Literal["config", "provider", "catalogue"]
"""Where a context window or a price came from. The first of these that has one wins."""


class Stage(TypedDict):
    max_tool_calls: NotRequired[int | None]
    model: NotRequired[ModelId | None]
    timeout_ms: NotRequired[int | None]
    """These two can only narrow the session's `stage_timeout_ms` and `max_tool_calls`."""


class Stages(TypedDict):
    """
    Makes a turn a task that is planned, worked on and reviewed. A stage that is left out here still
    runs, with the turn's model.
    """

    confirm_plan: NotRequired[bool]
    """
    Pauses on the plan, with a request for approval whose `name` is `plan`. A refusal with a reason has
    it changed. With nobody to ask, the plan is the turn's result.
    """
    finalize: NotRequired[Stage | None]
    """Has a model write the final answer. Without it, the answer is the report that was approved."""
    max_revisions: NotRequired[int | None]
    """How often a review may send the work back."""
    plan: NotRequired[Stage]
    review: NotRequired[Stage]
    work: NotRequired[Stage]


class StoreRepair(TypedDict):
    """Checks all of sessions.db, and rebuilds it without what is damaged."""


class StoreRepaired(TypedDict):
    damage: list[str]
    """What has been set aside since the last repair, and where, in sentences. Empty if nothing has."""


class Subtotal(TypedDict):
    """A sum of costs in one currency."""

    cost: float
    currency: NotRequired[str | None]


SummaryColumn: TypeAlias = Literal["day", "model", "project", "key"]


SummarySource: TypeAlias = Literal["model", "excerpts"]


class TokenCount(TypedDict):
    input_tokens: int


class ToolChoice1(TypedDict):
    tool: str


ToolChoice: TypeAlias = Literal["none", "required"] | ToolChoice1


class ToolHealth(TypedDict):
    """How a tool has fared since the daemon started."""

    breaker: str
    """
    `closed` while calls go through, `open` while they are refused, and `half_open` when the
    next one will be let through as a test.
    """
    calls: int
    mean_latency_ms: NotRequired[int | None]
    success_rate: NotRequired[float | None]
    """The share of calls whose result was not an error, from 0 to 1."""


class ToolInfo(TypedDict):
    description: str
    extension: NotRequired[str | None]
    """The extension that has it; absent for a built-in tool."""
    health: NotRequired[ToolHealth]
    input_schema: dict[str, Any]
    name: str
    """The name that the model sees."""
    read_only: bool
    """Whether it runs without approval."""


class ToolList(TypedDict):
    names: NotRequired[list[str] | None]
    """Lists only these, and starts only the extensions that could have them."""


class ToolSpec(TypedDict):
    description: str
    idempotent: NotRequired[bool]
    """Making a call twice is as making it once, so one that failed may be sent again."""
    input_schema: dict[str, Any]
    name: str
    parallel: NotRequired[bool]
    """A call may run beside others. Otherwise it runs alone."""
    read_only: NotRequired[bool]
    """The tool changes nothing. The host believes it only as far as the grant bears it out."""
    resource: NotRequired[str | None]
    """A JSON pointer into the input. Parallel calls with one value there still run in order."""
    timeout_ms: NotRequired[int | None]
    """Shortens the session's `tool_timeout_ms` for this tool."""


class ToolUse(TypedDict):
    id: str
    input: NotRequired[dict[str, Any]]
    input_fault: NotRequired[InputFault | None]
    """
    Set by a provider that could not read the model's input. The call then gets an error
    result and does not run. It is not stored.
    """
    name: str


class TrustNarrowed(TypedDict):
    unrecorded: NotRequired[str | None]
    """Why the change is not in the audit log. It holds all the same."""


class TurnCancel(TypedDict):
    turn_id: str


class TurnError(TypedDict):
    code: ErrorCode
    detail: NotRequired[str | None]
    """Text that a sidecar wrote. Treat it as untrusted."""
    message: str


class TurnRef(TypedDict):
    turn_id: str


class TurnRenew(TypedDict):
    """Moves the end of a turn's lease. One that has run out stays so."""

    lease_until_ms: int
    turn_id: str


TurnStatus: TypeAlias = Literal["completed", "failed", "canceled"]


class TurnWait(TypedDict):
    turn_id: str


class Unavailable(TypedDict):
    """An extension or provider that is missing from a listing, and why."""

    error: TurnError
    id: str


class Unsubscribe(TypedDict):
    subscription: int


class Usage(TypedDict):
    """Token counts. `input_tokens` leaves out what was read from or written to a cache."""

    cache_creation_input_tokens: NotRequired[int]
    cache_read_input_tokens: NotRequired[int]
    input_tokens: NotRequired[int]
    output_tokens: NotRequired[int]


WireApi: TypeAlias = Literal["chat", "responses", "messages", "embeddings"]
"""An API of a hosted service, which a caller and a provider may both speak."""


class WorkflowStart(TypedDict):
    """Queues a workflow as a turn of the session."""

    approval: NotRequired[Approval | None]
    env: NotRequired[Environment | None]
    input: NotRequired[Any]
    """Text, or any JSON. It is added to every step's prompt."""
    model: NotRequired[ModelId | None]
    """For the steps that name none, in place of the session's."""
    name: str
    resume: NotRequired[bool]
    """Keeps the steps that this session has already finished with the same input."""
    session_id: str


class TurnOptions(TypedDict):
    add_dirs: NotRequired[list[str]]
    """Absolute paths of further folders that tools may read and write, in this turn."""
    allow_hosts: NotRequired[list[str]]
    """Hosts that commands may reach, besides the session's, in this turn."""
    append_system: NotRequired[str | None]
    """Replaces the session's, for this turn; so do the next four."""
    approval: NotRequired[Approval | None]
    """Replaces the session's for this turn, unless that is `read_only`."""
    effort: NotRequired[str | None]
    env: NotRequired[Environment | None]
    """Laid over the session's environment, for this turn."""
    fallback_models: NotRequired[list[ModelId] | None]
    key: NotRequired[str | None]
    """Starting a turn with a key that the session has seen returns the earlier turn."""
    lease_until_ms: NotRequired[int | None]
    """
    It is interrupted at this time, in milliseconds since 1970, unless `turn.renew` gives a later one. The
    session's background commands end with it.
    """
    mcp_servers: NotRequired[list[str]]
    """The MCP servers with `opt_in` whose tools this turn has."""
    model: NotRequired[ModelId | None]
    """Becomes the session's model once it has replied."""
    only_models: NotRequired[list[str] | None]
    """The only models that it and its child agents may call, with `*` for any text."""
    output_schema: NotRequired[dict[str, Any] | None]
    """A JSON Schema that the last reply must match. The result then has `output`."""
    plan: NotRequired[bool]
    """Offers only what can change nothing, and asks the model for a plan. That is the result's text."""
    sampling: NotRequired[Sampling | None]
    stages: NotRequired[Stages | None]
    system: NotRequired[str | None]
    tools: NotRequired[list[str] | None]
    """Narrows the session's tools, for this turn."""
    traceparent: NotRequired[str | None]
    """A W3C `traceparent`, whose trace its spans go on."""


class ApprovalAnswer(TypedDict):
    approval_id: str
    content: NotRequired[dict[str, Any] | None]
    """With `allow`, for a `question` that has a schema: what the user filled in. It is not stored."""
    decision: Decision
    reason: NotRequired[str | None]
    """With `deny`: the model is told this."""
    rules: NotRequired[list[str] | None]
    """
    With `allow_session` or `allow_project`: the `allow` rules to add, such as the request's own.
    For a project, those are the default.
    """


class ApprovalRequest(TypedDict):
    also: NotRequired[list[str]]
    """Further hosts, as `HOST:PORT`, that the answer holds for."""
    approval_id: str
    call_id: str
    child_session_id: NotRequired[str | None]
    """The child agent that asks."""
    diff: NotRequired[str | None]
    """What a `write`, an `edit` or a `delete` would change, as a unified diff."""
    input: dict[str, Any]
    """As it will run, after any hook has changed it."""
    name: str
    parent_id: NotRequired[str | None]
    """The call that made this one, or that started the agent which did."""
    path: NotRequired[str | None]
    """The file that the input's path leads to."""
    project: NotRequired[str | None]
    """The folder that an answer of `allow_project` holds for. Without it, that answer is refused."""
    question: NotRequired[AskUser | None]
    """It is no request to run: the running tool `name` has this question for the user."""
    reason: NotRequired[str | None]
    """The rule or the hook's question that calls for it, if it is not the session's mode."""
    replaces_bytes: NotRequired[int | None]
    """The size of the file that a `write` would replace, if that is on this machine."""
    rules: NotRequired[list[str]]
    """
    The `allow` rules that would spare the user this question and those like it, such as for a
    command's prefix.
    """
    widens: NotRequired[bool]
    """It is no tool call: a running command wants a `network` host or a `path`."""


class Approvals(TypedDict):
    approvals: list[PendingApproval]


class AuditSummary(TypedDict):
    """Adds up the calls to models."""

    by: NotRequired[list[SummaryColumn]]
    """What to give a row each."""
    filter: NotRequired[AuditFilter]


class ImageBlock(TypedDict):
    source: ImageSource
    type: Literal["image"]
    provider_data: NotRequired[Any]
    """Opaque to Turnhouse, which stores it and sends it back only to the provider that made it."""


class DocumentBlock(TypedDict):
    type: Literal["document"]
    pages: NotRequired[int | None]
    """Turnhouse fills this in with the text."""
    source: ImageSource
    text: NotRequired[str | None]
    """Turnhouse fills this in, unless it is given."""
    title: NotRequired[str | None]
    """The file's name."""
    provider_data: NotRequired[Any]
    """Opaque to Turnhouse, which stores it and sends it back only to the provider that made it."""


class ToolUseBlock(TypedDict):
    type: Literal["tool_use"]
    id: str
    input: NotRequired[dict[str, Any]]
    input_fault: NotRequired[InputFault | None]
    """
    Set by a provider that could not read the model's input. The call then gets an error
    result and does not run. It is not stored.
    """
    name: str
    provider_data: NotRequired[Any]
    """Opaque to Turnhouse, which stores it and sends it back only to the provider that made it."""


class BudgetInfo(TypedDict):
    file: str
    """Where it is written."""
    key: NotRequired[str | None]
    left: Amounts
    limit: Amounts
    line: int
    model: NotRequired[str | None]
    per: Period
    project: NotRequired[str | None]
    team: NotRequired[bool]
    """Whether all machines of a team share it."""
    used: Amounts
    warning: bool
    """Whether 80% of any of its limits is used."""


class Budgets(TypedDict):
    budgets: list[BudgetInfo]


class ChildEnding(TypedDict):
    """A child agent's turn, which is in a session of its own."""

    call_id: NotRequired[str | None]
    """The `agent` or `workflow` call that started it."""
    child_session_id: str
    child_turn_id: str
    cost: NotRequired[float | None]
    currency: NotRequired[str | None]
    """Of `cost`. Absent if the config has prices and names no `currency`."""
    error: NotRequired[TurnError | None]
    kept: NotRequired[bool]
    """It is a step that an earlier run finished, so it has no `child_started` and adds nothing."""
    profile: NotRequired[str | None]
    status: TurnStatus
    step: NotRequired[str | None]
    usage: Usage


class Compaction(TypedDict):
    """From here on, models are sent a summary in place of the older messages, which stay stored."""

    cost: NotRequired[float | None]
    currency: NotRequired[str | None]
    """Of `cost`. Absent if the config has prices and names no `currency`."""
    kept: int
    """How many of the newest messages are still sent."""
    pinned: NotRequired[int | None]
    """The turn's prompt is still sent too. It was this many messages from the end."""
    source: SummarySource
    summary: str
    """It takes the place of any earlier summary."""
    tokens_after: int
    tokens_before: int
    """Estimates of the history's size."""
    usage: NotRequired[Usage | None]


class Controls(TypedDict):
    """Each of these is honoured, or else is named among the call's losses."""

    cache_control: NotRequired[CacheMarks | None]
    """
    Present if the caller places its own cache marks. That of a block is the `cache_control` of
    its `provider_data`.
    """
    frequency_penalty: NotRequired[float | None]
    parallel_tool_calls: NotRequired[bool | None]
    presence_penalty: NotRequired[float | None]
    prompt_cache_key: NotRequired[str | None]
    response_format: NotRequired[ResponseFormat | None]
    seed: NotRequired[int | None]
    stop: NotRequired[list[str]]
    """The reply ends before the first of these. Turnhouse sees to that if the provider does not."""
    strict: NotRequired[list[str]]
    """The names of the tools whose input the server is to hold to their schema."""
    tool_choice: NotRequired[ToolChoice | None]
    top_k: NotRequired[int | None]
    top_p: NotRequired[float | None]
    untranslatable: NotRequired[str | None]
    """Set if the call must fail unless the `original` is sent. It is the error's message."""
    untranslated: NotRequired[list[str]]
    """The fields that only the `original` has. They are lost unless that is sent."""


Costs: TypeAlias = list[Subtotal]
"""Costs added up, each currency by itself."""


class DaemonEvent(TypedDict):
    """Something has begun or ended. It has no content: the session's own events have that."""

    approval_id: NotRequired[str | None]
    decision: NotRequired[Decision | None]
    error_code: NotRequired[ErrorCode | None]
    name: NotRequired[str | None]
    """The tool that an approval is about."""
    parent_id: NotRequired[str | None]
    """Of a child agent's session, as it is created."""
    session_id: NotRequired[str | None]
    """Only `lagged` has none."""
    status: NotRequired[TurnStatus | None]
    turn_id: NotRequired[str | None]
    type: DaemonEventKind


class DaemonEventNotification(TypedDict):
    error: NotRequired[str | None]
    """Ends the subscription."""
    result: NotRequired[DaemonEvent | None]
    subscription: int


class DaemonReload(TypedDict):
    """Reads config.toml again. If it is bad, the old config stays in force."""

    env: NotRequired[Environment | None]
    """Supplies the variables that MCP servers need and do not have yet, for all clients."""
    own_env: NotRequired[Environment | None]
    """Extensions' variables for this connection's `extension.*`, `command.*` and `tool.list`, and for nobody else's."""


class Document(TypedDict):
    """A PDF. A model that takes none is sent its text."""

    pages: NotRequired[int | None]
    """Turnhouse fills this in with the text."""
    source: ImageSource
    text: NotRequired[str | None]
    """Turnhouse fills this in, unless it is given."""
    title: NotRequired[str | None]
    """The file's name."""


class Ending(TypedDict):
    cost: NotRequired[float | None]
    """Of the calls to models whose price is known."""
    currency: NotRequired[str | None]
    """Of `cost`. Absent if the config has prices and names no `currency`."""
    denied_calls: NotRequired[int]
    """How many of their calls a rule, a hook, the mode or the user denied, or nobody was there to allow."""
    error: NotRequired[TurnError | None]
    files: NotRequired[list[FileChange]]
    """The first 100 files that it and its child agents changed, without their diffs."""
    more_files: NotRequired[int]
    """How many more they changed."""
    output: NotRequired[Any]
    """That text as JSON, if the turn had an `output_schema`."""
    rounds: int
    """How many times the model replied."""
    status: TurnStatus
    text: str
    """The text of the turn's last assistant message."""
    usage: Usage


class EndpointInfo(TypedDict):
    api_key_env: NotRequired[str | None]
    built_in: NotRequired[bool]
    """It is built in, and the config does not mention it."""
    id: str
    """`plugin:provider`."""
    key_source: NotRequired[KeySource | None]
    """Absent if it has no key."""


class ErrorData(TypedDict):
    """The `data` of a sidecar's JSON-RPC error."""

    blame: NotRequired[Blame | None]
    """With `invalid_request`: what the server objects to, if it says."""
    code: NotRequired[str | None]
    """The server's own code for the error, for the gateway's callers."""
    kind: ErrorKind
    param: NotRequired[str | None]
    """The field that the server objects to."""
    request_id: NotRequired[str | None]
    """The server's own id for the request, for the audit log."""
    retry_after_ms: NotRequired[int | None]


class ReplyDiscardedEvent(TypedDict):
    """
    A call that is paid for, but whose reply does not join the history: the provider refused or
    abandoned it, or it only tested what the provider accepts.
    """

    cost: NotRequired[float]
    cost_source: NotRequired[Source]
    currency: NotRequired[str | None]
    """Absent if the config has prices and names no `currency`."""
    model: ModelId
    type: Literal["reply_discarded"]
    usage: Usage
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class RetryingEvent(TypedDict):
    """A provider call failed and is made again. Discard this round's deltas."""

    type: Literal["retrying"]
    attempt: int
    """The number of the attempt that comes next, from 2."""
    delay_ms: int
    drops_thinking: NotRequired[bool]
    """The thinking blocks so far are sent to no model again."""
    error: TurnError
    model: ModelId
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class CompactedEvent(TypedDict):
    type: Literal["compacted"]
    cost: NotRequired[float | None]
    currency: NotRequired[str | None]
    """Of `cost`. Absent if the config has prices and names no `currency`."""
    kept: int
    """How many of the newest messages are still sent."""
    pinned: NotRequired[int | None]
    """The turn's prompt is still sent too. It was this many messages from the end."""
    source: SummarySource
    summary: str
    """It takes the place of any earlier summary."""
    tokens_after: int
    tokens_before: int
    """Estimates of the history's size."""
    usage: NotRequired[Usage | None]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class RewoundEvent(TypedDict):
    """Its lists have at most 200 paths each."""

    type: Literal["rewound"]
    conversation: bool
    files: bool
    """Which parts were rewound. Neither was, if the rewind failed."""
    kept: list[KeptFile]
    """A file that went back only part of the way is here too."""
    notes: NotRequired[list[str]]
    """Where else the turns may have changed something, in words for the user."""
    removed: NotRequired[list[str]]
    """Those of `restored` that did not exist before, and so are gone."""
    restored: list[str]
    title: str
    """The start of that turn's prompt."""
    to_turn_id: str
    """The first turn that is undone."""
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class ToolUsageEvent(TypedDict):
    """A tool has reported tokens that it spent on a model of its own. They count toward the turn's."""

    call_id: str
    type: Literal["tool_usage"]
    usage: Usage
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class ChildFinishedEvent(TypedDict):
    type: Literal["child_finished"]
    call_id: NotRequired[str | None]
    """The `agent` or `workflow` call that started it."""
    child_session_id: str
    child_turn_id: str
    cost: NotRequired[float | None]
    currency: NotRequired[str | None]
    """Of `cost`. Absent if the config has prices and names no `currency`."""
    error: NotRequired[TurnError | None]
    kept: NotRequired[bool]
    """It is a step that an earlier run finished, so it has no `child_started` and adds nothing."""
    profile: NotRequired[str | None]
    status: TurnStatus
    step: NotRequired[str | None]
    usage: Usage
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class TurnFinishedEvent(TypedDict):
    type: Literal["turn_finished"]
    cost: NotRequired[float | None]
    """Of the calls to models whose price is known."""
    currency: NotRequired[str | None]
    """Of `cost`. Absent if the config has prices and names no `currency`."""
    denied_calls: NotRequired[int]
    """How many of their calls a rule, a hook, the mode or the user denied, or nobody was there to allow."""
    error: NotRequired[TurnError | None]
    files: NotRequired[list[FileChange]]
    """The first 100 files that it and its child agents changed, without their diffs."""
    more_files: NotRequired[int]
    """How many more they changed."""
    output: NotRequired[Any]
    """That text as JSON, if the turn had an `output_schema`."""
    rounds: int
    """How many times the model replied."""
    status: TurnStatus
    text: str
    """The text of the turn's last assistant message."""
    usage: Usage
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class ExtensionDetails(TypedDict):
    """A sidecar wrote `stray_output`, `denial`, `log` and the failure's `detail`. Treat them as untrusted."""

    bundled: bool
    commands: list[str]
    """The commands that its manifest lists."""
    denial: NotRequired[str | None]
    """The last line of the log that looks like a refusal by the sandbox."""
    error: NotRequired[str | None]
    folder: NotRequired[str | None]
    granted: NotRequired[Granted | None]
    id: str
    last_failure: NotRequired[TurnError | None]
    log: str
    """The end of its stderr, with the host's notes."""
    mcp: NotRequired[bool]
    """Whether it is an `[mcp.NAME]` entry of the config."""
    pid: NotRequired[int | None]
    protocol_version: NotRequired[int | None]
    providers: list[str]
    """What it registered, if it has run under its present grant."""
    sandboxed: NotRequired[bool]
    """Whether it is confined when it runs."""
    starts: int
    """How many of its processes the daemon has started."""
    state: ExtensionState
    stray_output: NotRequired[str | None]
    """The last text on its stdout that was not a message."""
    tools: list[str]


class ExtensionInfo(TypedDict):
    bundled: bool
    error: NotRequired[str | None]
    id: str
    mcp: NotRequired[bool]
    """Whether it is an `[mcp.NAME]` entry of the config."""
    pid: NotRequired[int | None]
    sandboxed: NotRequired[bool]
    """Whether it is confined when it runs."""
    state: ExtensionState


class Extensions(TypedDict):
    extensions: list[ExtensionInfo]


class FileChanges(TypedDict):
    files: list[FileChange]
    notes: NotRequired[list[str]]
    """Where else something may have changed, in words for the user."""
    uncovered: NotRequired[list[KeptFile]]
    """What has changed, and cannot be rewound."""


class Invoked(TypedDict):
    error: NotRequired[TurnError | None]
    output: list[CommandOutput]
    result: Any
    truncated: bool
    """There was more output than is kept."""


class KeyCheck(TypedDict):
    """Finds the key that has this token."""

    token: KeyToken


class Memories(TypedDict):
    """Oldest first."""

    memories: list[Memory]
    next: NotRequired[int | None]


class ModelInfo(TypedDict):
    context_window: NotRequired[int | None]
    context_window_source: NotRequired[Source | None]
    currency: NotRequired[str | None]
    """Of `price`. Absent if the config has prices and names no `currency`."""
    effort_levels: NotRequired[list[str]]
    id: str
    """`plugin:provider:model`."""
    images: NotRequired[bool | None]
    lifecycle: NotRequired[Lifecycle]
    pdfs: NotRequired[bool]
    """It is sent a PDF itself, and not the PDF's text."""
    price: NotRequired[Price | None]
    price_source: NotRequired[Source | None]
    released: NotRequired[int | None]
    """In seconds since 1970."""
    remote: NotRequired[bool]
    """Its server passes the prompt on to a hosted service, as Ollama does for its cloud models."""
    streaming: bool
    tool_use: bool


class Models(TypedDict):
    aliases: NotRequired[dict[str, str]]
    """The config's aliases, each with the model that it stands for."""
    endpoints: list[EndpointInfo]
    models: list[ModelInfo]
    unavailable: list[Unavailable]


class NestedProgress(TypedDict):
    """A call that a tool made. It holds none of its input or output."""

    call_id: str
    ended: int
    name: str
    parent_id: str
    phase: Phase
    started: int
    """How many calls have been started, and have ended, beneath the model's."""


class Original(TypedDict):
    """
    A request as its caller wrote it. A provider that speaks its API sends this in place of the
    translation, and relays the server's own events.
    """

    api: WireApi
    betas: NotRequired[str | None]
    """The header `anthropic-beta`."""
    fields: dict[str, Any]
    """The body, less its history."""
    history: NotRequired[list[Any]]
    """The list that was its `messages` or its `input`."""


class PolicyExplained(TypedDict):
    allowed: bool
    """Whether no line forbids what was asked about."""
    files: list[str]
    """Those that are in force."""
    lines: list[PolicyLine]


class Reloaded(TypedDict):
    extensions: list[ExtensionInfo]
    failed: list[Unavailable]
    """Those whose new process did not start. An old one that is still trusted runs on."""


class Retry(TypedDict):
    attempt: int
    """The number of the attempt that comes next, from 2."""
    delay_ms: int
    drops_thinking: NotRequired[bool]
    """The thinking blocks so far are sent to no model again."""
    error: TurnError
    model: ModelId


class SummaryRow(TypedDict):
    """The calls that have the same value in each of the columns that were asked for."""

    calls: int
    """Without the refusals."""
    cost: NotRequired[float | None]
    """Null unless all of `costs` are in one currency."""
    costs: Costs
    currency: NotRequired[str | None]
    day: NotRequired[str | None]
    """In UTC."""
    errors: int
    key: NotRequired[str | None]
    machine: NotRequired[str | None]
    """Only in a summary of a team's logs."""
    model: NotRequired[str | None]
    p50_ms: NotRequired[int | None]
    """Of the calls that succeeded."""
    p95_ms: NotRequired[int | None]
    project: NotRequired[str | None]
    refusals: int
    usage: Usage


class Tools(TypedDict):
    tools: list[ToolInfo]
    unavailable: list[Unavailable]


class TurnResult(TypedDict):
    cost: NotRequired[float | None]
    """Of the calls to models whose price is known."""
    currency: NotRequired[str | None]
    """Of `cost`. Absent if the config has prices and names no `currency`."""
    denied_calls: NotRequired[int]
    """How many of their calls a rule, a hook, the mode or the user denied, or nobody was there to allow."""
    error: NotRequired[TurnError | None]
    files: NotRequired[list[FileChange]]
    """The first 100 files that it and its child agents changed, without their diffs."""
    more_files: NotRequired[int]
    """How many more they changed."""
    output: NotRequired[Any]
    """That text as JSON, if the turn had an `output_schema`."""
    rounds: int
    """How many times the model replied."""
    session_id: str
    status: TurnStatus
    text: str
    """The text of the turn's last assistant message."""
    turn_id: str
    usage: Usage


class ToolProgressEvent(TypedDict):
    call_id: str
    message: str
    nested: NotRequired[NestedProgress | None]
    type: Literal["tool_progress"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class Summary(TypedDict):
    rows: list[SummaryRow]
    total: SummaryRow


class ToolResultBlock(TypedDict):
    content: Content
    is_error: NotRequired[bool]
    tool_use_id: str
    type: Literal["tool_result"]
    provider_data: NotRequired[Any]
    """Opaque to Turnhouse, which stores it and sends it back only to the provider that made it."""


Block: TypeAlias = (
    TextBlock
    | ThinkingBlock
    | ImageBlock
    | DocumentBlock
    | ToolUseBlock
    | ToolResultBlock
    | dict[str, Any]
)


Content: TypeAlias = str | list[Block]


class TurnQueuedEvent(TypedDict):
    prompt: Content
    type: Literal["turn_queued"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class MessageEvent(TypedDict):
    """A session's history is its `message` events, in order."""

    content: Content
    context_window: NotRequired[int | None]
    """How many tokens the model takes, if that is known."""
    cost: NotRequired[float | None]
    cost_source: NotRequired[Source | None]
    currency: NotRequired[str | None]
    fallback: NotRequired[bool]
    """The model stood in for the turn's own, and does not become the session's."""
    model: NotRequired[ModelId | None]
    role: Role
    stop_reason: NotRequired[str | None]
    type: Literal["message"]
    usage: NotRequired[Usage | None]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class ToolFinishedEvent(TypedDict):
    call_id: str
    content: Content
    display: NotRequired[Any]
    is_error: bool
    type: Literal["tool_finished"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


class SteeredEvent(TypedDict):
    """A prompt that joins the history before the next round."""

    prompt: Content
    type: Literal["steered"]
    at_ms: NotRequired[int | None]
    """When it was stored, in milliseconds since 1970."""
    seq: NotRequired[int | None]
    """The event's place in the session's log, from 1. A live-only event has none."""
    session_id: str
    turn_id: str


Event: TypeAlias = (
    TurnQueuedEvent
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
    | DamagedEvent
)


class EventNotification(TypedDict):
    error: NotRequired[str | None]
    """Ends the subscription."""
    result: NotRequired[Event | None]
    subscription: int


class Message(TypedDict):
    content: Content
    role: Role


class ModelEnding(TypedDict):
    content: list[Block]
    cost: NotRequired[float | None]
    currency: NotRequired[str | None]
    """Of `cost`. Absent if the config has prices and names no `currency`."""
    error: NotRequired[TurnError | None]
    losses: NotRequired[list[str]]
    """What the call went without, as the audit log has it."""
    notices: NotRequired[list[str]]
    """What the user should know, such as an image that was left out."""
    reported: NotRequired[ErrorData | None]
    """What the provider said of its error, for a caller that would try again."""
    stop_reason: NotRequired[str | None]
    stop_sequence: NotRequired[str | None]
    """Which of `stop` ended the reply, where that is known."""
    usage: NotRequired[Usage | None]


class FinishedModelEvent(TypedDict):
    type: Literal["finished"]
    content: list[Block]
    cost: NotRequired[float | None]
    currency: NotRequired[str | None]
    """Of `cost`. Absent if the config has prices and names no `currency`."""
    error: NotRequired[TurnError | None]
    losses: NotRequired[list[str]]
    """What the call went without, as the audit log has it."""
    notices: NotRequired[list[str]]
    """What the user should know, such as an image that was left out."""
    reported: NotRequired[ErrorData | None]
    """What the provider said of its error, for a caller that would try again."""
    stop_reason: NotRequired[str | None]
    stop_sequence: NotRequired[str | None]
    """Which of `stop` ended the reply, where that is known."""
    usage: NotRequired[Usage | None]


ModelEvent: TypeAlias = (
    StartedModelEvent
    | RawModelEvent
    | TextDeltaModelEvent
    | ThinkingDeltaModelEvent
    | LaggedModelEvent
    | FinishedModelEvent
)


class ModelEventNotification(TypedDict):
    error: NotRequired[str | None]
    """Ends the subscription."""
    result: NotRequired[ModelEvent | None]
    subscription: int


class ModelStream(TypedDict):
    """One call to a model, through the gate, with no session and no tool loop."""

    controls: NotRequired[Controls | None]
    """With these, even if none is set, the first event is `started`."""
    effort: NotRequired[str | None]
    env: NotRequired[Environment | None]
    messages: list[Message]
    model: ModelId
    original: NotRequired[Original | None]
    """If the provider speaks its API, the reply comes as `raw` events, in place of deltas."""
    output_schema: NotRequired[dict[str, Any] | None]
    """It is asked for, but the reply is not checked against it."""
    sampling: NotRequired[Sampling | None]
    system: NotRequired[str | None]
    token: NotRequired[KeyToken | None]
    """Makes the call on behalf of an application's key, within its models and budgets."""
    tools: NotRequired[list[ToolSpec]]
    """The caller's own. Their calls are in the reply, for the caller to run."""
    traceparent: NotRequired[str | None]
    """A W3C `traceparent`, whose trace its spans go on."""


class SessionCreate(TypedDict):
    add_dirs: NotRequired[list[str]]
    """Absolute paths of further folders that tools may read and write."""
    allow_hosts: NotRequired[list[str]]
    """Hosts that commands may reach, as in `network` under `[shell]`."""
    append_system: NotRequired[str | None]
    """Is added to the system prompt."""
    approval: NotRequired[Approval | None]
    client_tools: NotRequired[list[ClientTool]]
    """Tools that the client runs itself, when it is sent `tool_requested`."""
    cwd: NotRequired[str | None]
    """The session's folder. By default, the working folder of the connected process."""
    effort: NotRequired[str | None]
    """How hard the model should think, such as `low` or `high`."""
    env: NotRequired[Environment | None]
    fallback_models: NotRequired[list[ModelId] | None]
    """Tried in order when a call fails for good. By default, those of the config."""
    limits: NotRequired[Limits | None]
    messages: NotRequired[list[Message]]
    """The history that it begins with."""
    metadata: NotRequired[dict[str, Any] | None]
    """For the client's own use."""
    model: NotRequired[ModelId | None]
    sampling: NotRequired[Sampling | None]
    system: NotRequired[str | None]
    """Replaces the default system prompt, AGENTS.md included."""
    title: NotRequired[str | None]
    tools: NotRequired[list[str] | None]
    """The only tools that are offered and may run. By default, all."""
    workspace: NotRequired[str | None]
    """A `[workspaces.NAME]` of the config, which takes the place of `cwd`."""


class SessionPage(TypedDict):
    active_turns: list[str]
    """The turn that is running, then those that are queued."""
    approval: NotRequired[Approval]
    cost: NotRequired[float | None]
    """Absent if the turns were paid for in more than one currency."""
    costs: NotRequired[Costs]
    created_at: str
    currency: NotRequired[str | None]
    """Of `cost`. Absent if the config has prices and names no `currency`."""
    cwd: str
    damaged: NotRequired[list[int]]
    """The `seq` of each event on this page that cannot be read, and may have been a message."""
    last_seq: int
    """The `seq` of the newest stored event; 0 if there is none."""
    messages: list[Message]
    """Those of turns that are rewound are left out."""
    metadata: NotRequired[dict[str, Any] | None]
    model: NotRequired[ModelId | None]
    next: NotRequired[int | None]
    parent_id: NotRequired[str | None]
    """The session that started this one as a child agent."""
    profile: NotRequired[str | None]
    session_id: str
    title: str
    """The start of the first prompt, unless it has been given another."""
    usage: NotRequired[Usage]
    used_at: NotRequired[str | None]
    """The time of its newest stored event."""
    workspace: NotRequired[str | None]
    """The configured workspace that it works in."""


class ToolResult(TypedDict):
    """Answers a `tool_requested`. Only the first answer is taken."""

    call_id: str
    content: Content
    is_error: NotRequired[bool]
    session_id: str


class TurnStart(TypedDict):
    add_dirs: NotRequired[list[str]]
    """Absolute paths of further folders that tools may read and write, in this turn."""
    allow_hosts: NotRequired[list[str]]
    """Hosts that commands may reach, besides the session's, in this turn."""
    append_system: NotRequired[str | None]
    """Replaces the session's, for this turn; so do the next four."""
    approval: NotRequired[Approval | None]
    """Replaces the session's for this turn, unless that is `read_only`."""
    effort: NotRequired[str | None]
    env: NotRequired[Environment | None]
    """Laid over the session's environment, for this turn."""
    fallback_models: NotRequired[list[ModelId] | None]
    key: NotRequired[str | None]
    """Starting a turn with a key that the session has seen returns the earlier turn."""
    lease_until_ms: NotRequired[int | None]
    """
    It is interrupted at this time, in milliseconds since 1970, unless `turn.renew` gives a later one. The
    session's background commands end with it.
    """
    mcp_servers: NotRequired[list[str]]
    """The MCP servers with `opt_in` whose tools this turn has."""
    model: NotRequired[ModelId | None]
    """Becomes the session's model once it has replied."""
    only_models: NotRequired[list[str] | None]
    """The only models that it and its child agents may call, with `*` for any text."""
    output_schema: NotRequired[dict[str, Any] | None]
    """A JSON Schema that the last reply must match. The result then has `output`."""
    plan: NotRequired[bool]
    """Offers only what can change nothing, and asks the model for a plan. That is the result's text."""
    prompt: Content
    sampling: NotRequired[Sampling | None]
    session_id: str
    stages: NotRequired[Stages | None]
    system: NotRequired[str | None]
    tools: NotRequired[list[str] | None]
    """Narrows the session's tools, for this turn."""
    traceparent: NotRequired[str | None]
    """A W3C `traceparent`, whose trace its spans go on."""


class TurnSteer(TypedDict):
    prompt: Content
    turn_id: str


class SessionOptions(TypedDict):
    add_dirs: NotRequired[list[str]]
    """Absolute paths of further folders that tools may read and write."""
    allow_hosts: NotRequired[list[str]]
    """Hosts that commands may reach, as in `network` under `[shell]`."""
    append_system: NotRequired[str | None]
    """Is added to the system prompt."""
    approval: NotRequired[Approval | None]
    cwd: NotRequired[str | None]
    """The session's folder. By default, the working folder of the connected process."""
    effort: NotRequired[str | None]
    """How hard the model should think, such as `low` or `high`."""
    env: NotRequired[Environment | None]
    fallback_models: NotRequired[list[ModelId] | None]
    """Tried in order when a call fails for good. By default, those of the config."""
    limits: NotRequired[Limits | None]
    messages: NotRequired[list[Message]]
    """The history that it begins with."""
    metadata: NotRequired[dict[str, Any] | None]
    """For the client's own use."""
    model: NotRequired[ModelId | None]
    sampling: NotRequired[Sampling | None]
    system: NotRequired[str | None]
    """Replaces the default system prompt, AGENTS.md included."""
    title: NotRequired[str | None]
    workspace: NotRequired[str | None]
    """A `[workspaces.NAME]` of the config, which takes the place of `cwd`."""
