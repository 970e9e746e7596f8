"""The signatures of `call`.

Generated from docs/schemas/api.json by scripts/generate-types. Do not edit.
"""

# Each has a method name of its own, so mypy need not compare them all.
# mypy: disable-error-code="performance-limit"
from typing import Literal, Protocol, Unpack, overload

from . import api


class Call(Protocol):
    @overload
    def __call__(
        self, method: Literal["approval.answer"], /, **params: Unpack[api.ApprovalAnswer]
    ) -> api.ApprovalAnswer: ...
    @overload
    def __call__(
        self, method: Literal["approval.list"], /, **params: Unpack[api.ApprovalList]
    ) -> api.Approvals: ...
    @overload
    def __call__(
        self, method: Literal["audit.get"], /, **params: Unpack[api.AuditGet]
    ) -> api.AuditCall: ...
    @overload
    def __call__(
        self, method: Literal["audit.hosts"], /, **params: Unpack[api.AuditHosts]
    ) -> api.HostsReached: ...
    @overload
    def __call__(
        self, method: Literal["audit.list"], /, **params: Unpack[api.AuditList]
    ) -> api.AuditRecords: ...
    @overload
    def __call__(
        self, method: Literal["audit.summary"], /, **params: Unpack[api.AuditSummary]
    ) -> api.Summary: ...
    @overload
    def __call__(
        self, method: Literal["audit.verify"], /, **params: Unpack[api.AuditVerify]
    ) -> api.AuditVerified: ...
    @overload
    def __call__(
        self, method: Literal["budget.list"], /, **params: Unpack[api.BudgetList]
    ) -> api.Budgets: ...
    @overload
    def __call__(
        self, method: Literal["command.expand"], /, **params: Unpack[api.CommandExpand]
    ) -> api.Expanded: ...
    @overload
    def __call__(
        self, method: Literal["command.list"], /, **params: Unpack[api.CommandList]
    ) -> api.Commands: ...
    @overload
    def __call__(
        self, method: Literal["daemon.reload"], /, **params: Unpack[api.DaemonReload]
    ) -> api.ConfigReloaded: ...
    @overload
    def __call__(
        self, method: Literal["daemon.restart"], /, **params: Unpack[api.DaemonRestart]
    ) -> api.DaemonInfo: ...
    @overload
    def __call__(
        self, method: Literal["daemon.shutdown"], /, **params: Unpack[api.DaemonShutdown]
    ) -> api.DaemonInfo: ...
    @overload
    def __call__(
        self, method: Literal["daemon.status"], /, **params: Unpack[api.DaemonStatus]
    ) -> api.DaemonInfo: ...
    @overload
    def __call__(
        self, method: Literal["daemon.subscribe"], /, **params: Unpack[api.DaemonSubscribe]
    ) -> int: ...
    @overload
    def __call__(
        self, method: Literal["daemon.unsubscribe"], /, **params: Unpack[api.Unsubscribe]
    ) -> bool: ...
    @overload
    def __call__(
        self, method: Literal["extension.disable"], /, **params: Unpack[api.ExtensionDisable]
    ) -> api.TrustNarrowed: ...
    @overload
    def __call__(
        self, method: Literal["extension.get"], /, **params: Unpack[api.ExtensionGet]
    ) -> api.ExtensionDetails: ...
    @overload
    def __call__(
        self, method: Literal["extension.invoke"], /, **params: Unpack[api.ExtensionInvoke]
    ) -> api.Invoked: ...
    @overload
    def __call__(
        self, method: Literal["extension.list"], /, **params: Unpack[api.ExtensionList]
    ) -> api.Extensions: ...
    @overload
    def __call__(
        self, method: Literal["extension.reload"], /, **params: Unpack[api.ExtensionReload]
    ) -> api.Reloaded: ...
    @overload
    def __call__(
        self, method: Literal["extension.revoke"], /, **params: Unpack[api.ExtensionRevoke]
    ) -> api.TrustNarrowed: ...
    @overload
    def __call__(
        self, method: Literal["key.check"], /, **params: Unpack[api.KeyCheck]
    ) -> api.KeyChecked: ...
    @overload
    def __call__(
        self, method: Literal["memory.delete"], /, **params: Unpack[api.MemoryDelete]
    ) -> api.MemoriesDeleted: ...
    @overload
    def __call__(
        self, method: Literal["memory.list"], /, **params: Unpack[api.MemoryList]
    ) -> api.Memories: ...
    @overload
    def __call__(
        self, method: Literal["model.count_tokens"], /, **params: Unpack[api.ModelStream]
    ) -> api.TokenCount: ...
    @overload
    def __call__(
        self, method: Literal["model.list"], /, **params: Unpack[api.ModelList]
    ) -> api.Models: ...
    @overload
    def __call__(
        self, method: Literal["model.pick"], /, **params: Unpack[api.ModelPick]
    ) -> api.PickedModel: ...
    @overload
    def __call__(
        self, method: Literal["model.stream"], /, **params: Unpack[api.ModelStream]
    ) -> int: ...
    @overload
    def __call__(
        self, method: Literal["model.unsubscribe"], /, **params: Unpack[api.Unsubscribe]
    ) -> bool: ...
    @overload
    def __call__(
        self, method: Literal["policy.explain"], /, **params: Unpack[api.PolicyExplain]
    ) -> api.PolicyExplained: ...
    @overload
    def __call__(
        self, method: Literal["session.compact"], /, **params: Unpack[api.SessionCompact]
    ) -> api.TurnResult: ...
    @overload
    def __call__(
        self, method: Literal["session.create"], /, **params: Unpack[api.SessionCreate]
    ) -> api.SessionRef: ...
    @overload
    def __call__(
        self, method: Literal["session.delete"], /, **params: Unpack[api.SessionDelete]
    ) -> api.SessionRef: ...
    @overload
    def __call__(
        self, method: Literal["session.diff"], /, **params: Unpack[api.SessionDiff]
    ) -> api.FileChanges: ...
    @overload
    def __call__(
        self, method: Literal["session.fork"], /, **params: Unpack[api.SessionFork]
    ) -> api.SessionRef: ...
    @overload
    def __call__(
        self, method: Literal["session.get"], /, **params: Unpack[api.SessionGet]
    ) -> api.SessionPage: ...
    @overload
    def __call__(
        self, method: Literal["session.kill"], /, **params: Unpack[api.SessionKill]
    ) -> api.SessionKill: ...
    @overload
    def __call__(
        self, method: Literal["session.list"], /, **params: Unpack[api.SessionList]
    ) -> api.Sessions: ...
    @overload
    def __call__(
        self, method: Literal["session.processes"], /, **params: Unpack[api.SessionProcesses]
    ) -> api.Processes: ...
    @overload
    def __call__(
        self, method: Literal["session.rewind"], /, **params: Unpack[api.SessionRewind]
    ) -> api.Rewound: ...
    @overload
    def __call__(
        self, method: Literal["session.subscribe"], /, **params: Unpack[api.SessionSubscribe]
    ) -> int: ...
    @overload
    def __call__(
        self, method: Literal["session.unsubscribe"], /, **params: Unpack[api.Unsubscribe]
    ) -> bool: ...
    @overload
    def __call__(
        self, method: Literal["session.update"], /, **params: Unpack[api.SessionUpdate]
    ) -> api.SessionInfo: ...
    @overload
    def __call__(
        self, method: Literal["store.repair"], /, **params: Unpack[api.StoreRepair]
    ) -> api.StoreRepaired: ...
    @overload
    def __call__(
        self, method: Literal["tool.list"], /, **params: Unpack[api.ToolList]
    ) -> api.Tools: ...
    @overload
    def __call__(
        self, method: Literal["tool.result"], /, **params: Unpack[api.ToolResult]
    ) -> api.SessionRef: ...
    @overload
    def __call__(
        self, method: Literal["turn.cancel"], /, **params: Unpack[api.TurnCancel]
    ) -> api.TurnRef: ...
    @overload
    def __call__(
        self, method: Literal["turn.renew"], /, **params: Unpack[api.TurnRenew]
    ) -> api.TurnRef: ...
    @overload
    def __call__(
        self, method: Literal["turn.run"], /, **params: Unpack[api.TurnStart]
    ) -> api.TurnResult: ...
    @overload
    def __call__(
        self, method: Literal["turn.start"], /, **params: Unpack[api.TurnStart]
    ) -> api.TurnRef: ...
    @overload
    def __call__(
        self, method: Literal["turn.steer"], /, **params: Unpack[api.TurnSteer]
    ) -> api.TurnRef: ...
    @overload
    def __call__(
        self, method: Literal["turn.wait"], /, **params: Unpack[api.TurnWait]
    ) -> api.TurnResult: ...
    @overload
    def __call__(
        self, method: Literal["workflow.run"], /, **params: Unpack[api.WorkflowStart]
    ) -> api.TurnResult: ...
    @overload
    def __call__(
        self, method: Literal["workflow.start"], /, **params: Unpack[api.WorkflowStart]
    ) -> api.TurnRef: ...


class AsyncCall(Protocol):
    @overload
    async def __call__(
        self, method: Literal["approval.answer"], /, **params: Unpack[api.ApprovalAnswer]
    ) -> api.ApprovalAnswer: ...
    @overload
    async def __call__(
        self, method: Literal["approval.list"], /, **params: Unpack[api.ApprovalList]
    ) -> api.Approvals: ...
    @overload
    async def __call__(
        self, method: Literal["audit.get"], /, **params: Unpack[api.AuditGet]
    ) -> api.AuditCall: ...
    @overload
    async def __call__(
        self, method: Literal["audit.hosts"], /, **params: Unpack[api.AuditHosts]
    ) -> api.HostsReached: ...
    @overload
    async def __call__(
        self, method: Literal["audit.list"], /, **params: Unpack[api.AuditList]
    ) -> api.AuditRecords: ...
    @overload
    async def __call__(
        self, method: Literal["audit.summary"], /, **params: Unpack[api.AuditSummary]
    ) -> api.Summary: ...
    @overload
    async def __call__(
        self, method: Literal["audit.verify"], /, **params: Unpack[api.AuditVerify]
    ) -> api.AuditVerified: ...
    @overload
    async def __call__(
        self, method: Literal["budget.list"], /, **params: Unpack[api.BudgetList]
    ) -> api.Budgets: ...
    @overload
    async def __call__(
        self, method: Literal["command.expand"], /, **params: Unpack[api.CommandExpand]
    ) -> api.Expanded: ...
    @overload
    async def __call__(
        self, method: Literal["command.list"], /, **params: Unpack[api.CommandList]
    ) -> api.Commands: ...
    @overload
    async def __call__(
        self, method: Literal["daemon.reload"], /, **params: Unpack[api.DaemonReload]
    ) -> api.ConfigReloaded: ...
    @overload
    async def __call__(
        self, method: Literal["daemon.restart"], /, **params: Unpack[api.DaemonRestart]
    ) -> api.DaemonInfo: ...
    @overload
    async def __call__(
        self, method: Literal["daemon.shutdown"], /, **params: Unpack[api.DaemonShutdown]
    ) -> api.DaemonInfo: ...
    @overload
    async def __call__(
        self, method: Literal["daemon.status"], /, **params: Unpack[api.DaemonStatus]
    ) -> api.DaemonInfo: ...
    @overload
    async def __call__(
        self, method: Literal["daemon.subscribe"], /, **params: Unpack[api.DaemonSubscribe]
    ) -> int: ...
    @overload
    async def __call__(
        self, method: Literal["daemon.unsubscribe"], /, **params: Unpack[api.Unsubscribe]
    ) -> bool: ...
    @overload
    async def __call__(
        self, method: Literal["extension.disable"], /, **params: Unpack[api.ExtensionDisable]
    ) -> api.TrustNarrowed: ...
    @overload
    async def __call__(
        self, method: Literal["extension.get"], /, **params: Unpack[api.ExtensionGet]
    ) -> api.ExtensionDetails: ...
    @overload
    async def __call__(
        self, method: Literal["extension.invoke"], /, **params: Unpack[api.ExtensionInvoke]
    ) -> api.Invoked: ...
    @overload
    async def __call__(
        self, method: Literal["extension.list"], /, **params: Unpack[api.ExtensionList]
    ) -> api.Extensions: ...
    @overload
    async def __call__(
        self, method: Literal["extension.reload"], /, **params: Unpack[api.ExtensionReload]
    ) -> api.Reloaded: ...
    @overload
    async def __call__(
        self, method: Literal["extension.revoke"], /, **params: Unpack[api.ExtensionRevoke]
    ) -> api.TrustNarrowed: ...
    @overload
    async def __call__(
        self, method: Literal["key.check"], /, **params: Unpack[api.KeyCheck]
    ) -> api.KeyChecked: ...
    @overload
    async def __call__(
        self, method: Literal["memory.delete"], /, **params: Unpack[api.MemoryDelete]
    ) -> api.MemoriesDeleted: ...
    @overload
    async def __call__(
        self, method: Literal["memory.list"], /, **params: Unpack[api.MemoryList]
    ) -> api.Memories: ...
    @overload
    async def __call__(
        self, method: Literal["model.count_tokens"], /, **params: Unpack[api.ModelStream]
    ) -> api.TokenCount: ...
    @overload
    async def __call__(
        self, method: Literal["model.list"], /, **params: Unpack[api.ModelList]
    ) -> api.Models: ...
    @overload
    async def __call__(
        self, method: Literal["model.pick"], /, **params: Unpack[api.ModelPick]
    ) -> api.PickedModel: ...
    @overload
    async def __call__(
        self, method: Literal["model.stream"], /, **params: Unpack[api.ModelStream]
    ) -> int: ...
    @overload
    async def __call__(
        self, method: Literal["model.unsubscribe"], /, **params: Unpack[api.Unsubscribe]
    ) -> bool: ...
    @overload
    async def __call__(
        self, method: Literal["policy.explain"], /, **params: Unpack[api.PolicyExplain]
    ) -> api.PolicyExplained: ...
    @overload
    async def __call__(
        self, method: Literal["session.compact"], /, **params: Unpack[api.SessionCompact]
    ) -> api.TurnResult: ...
    @overload
    async def __call__(
        self, method: Literal["session.create"], /, **params: Unpack[api.SessionCreate]
    ) -> api.SessionRef: ...
    @overload
    async def __call__(
        self, method: Literal["session.delete"], /, **params: Unpack[api.SessionDelete]
    ) -> api.SessionRef: ...
    @overload
    async def __call__(
        self, method: Literal["session.diff"], /, **params: Unpack[api.SessionDiff]
    ) -> api.FileChanges: ...
    @overload
    async def __call__(
        self, method: Literal["session.fork"], /, **params: Unpack[api.SessionFork]
    ) -> api.SessionRef: ...
    @overload
    async def __call__(
        self, method: Literal["session.get"], /, **params: Unpack[api.SessionGet]
    ) -> api.SessionPage: ...
    @overload
    async def __call__(
        self, method: Literal["session.kill"], /, **params: Unpack[api.SessionKill]
    ) -> api.SessionKill: ...
    @overload
    async def __call__(
        self, method: Literal["session.list"], /, **params: Unpack[api.SessionList]
    ) -> api.Sessions: ...
    @overload
    async def __call__(
        self, method: Literal["session.processes"], /, **params: Unpack[api.SessionProcesses]
    ) -> api.Processes: ...
    @overload
    async def __call__(
        self, method: Literal["session.rewind"], /, **params: Unpack[api.SessionRewind]
    ) -> api.Rewound: ...
    @overload
    async def __call__(
        self, method: Literal["session.subscribe"], /, **params: Unpack[api.SessionSubscribe]
    ) -> int: ...
    @overload
    async def __call__(
        self, method: Literal["session.unsubscribe"], /, **params: Unpack[api.Unsubscribe]
    ) -> bool: ...
    @overload
    async def __call__(
        self, method: Literal["session.update"], /, **params: Unpack[api.SessionUpdate]
    ) -> api.SessionInfo: ...
    @overload
    async def __call__(
        self, method: Literal["store.repair"], /, **params: Unpack[api.StoreRepair]
    ) -> api.StoreRepaired: ...
    @overload
    async def __call__(
        self, method: Literal["tool.list"], /, **params: Unpack[api.ToolList]
    ) -> api.Tools: ...
    @overload
    async def __call__(
        self, method: Literal["tool.result"], /, **params: Unpack[api.ToolResult]
    ) -> api.SessionRef: ...
    @overload
    async def __call__(
        self, method: Literal["turn.cancel"], /, **params: Unpack[api.TurnCancel]
    ) -> api.TurnRef: ...
    @overload
    async def __call__(
        self, method: Literal["turn.renew"], /, **params: Unpack[api.TurnRenew]
    ) -> api.TurnRef: ...
    @overload
    async def __call__(
        self, method: Literal["turn.run"], /, **params: Unpack[api.TurnStart]
    ) -> api.TurnResult: ...
    @overload
    async def __call__(
        self, method: Literal["turn.start"], /, **params: Unpack[api.TurnStart]
    ) -> api.TurnRef: ...
    @overload
    async def __call__(
        self, method: Literal["turn.steer"], /, **params: Unpack[api.TurnSteer]
    ) -> api.TurnRef: ...
    @overload
    async def __call__(
        self, method: Literal["turn.wait"], /, **params: Unpack[api.TurnWait]
    ) -> api.TurnResult: ...
    @overload
    async def __call__(
        self, method: Literal["workflow.run"], /, **params: Unpack[api.WorkflowStart]
    ) -> api.TurnResult: ...
    @overload
    async def __call__(
        self, method: Literal["workflow.start"], /, **params: Unpack[api.WorkflowStart]
    ) -> api.TurnRef: ...
