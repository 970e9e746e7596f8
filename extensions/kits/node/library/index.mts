// `connect` is the way in for an application, and the kit's `serve` for an extension.

export * from "../turnhouse.mjs";
export type * as api from "./api.mjs";
export { type Client, type ConnectOptions, connect, type SessionOptions } from "./client.mjs";
export {
  DaemonUnavailable,
  Disconnected,
  ModelFailed,
  OutputInvalid,
  RpcError,
  TurnFailed,
  TurnhouseError,
} from "./errors.mjs";
export type { Answer, OnApproval } from "./responder.mjs";
export type { Schema } from "./schema.mjs";
export type { Session, TurnOptions } from "./session.mjs";
export { type CallContext, type FunctionTool, tool } from "./tools.mjs";
export type { Result, Turn } from "./turn.mjs";
