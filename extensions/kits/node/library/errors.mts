// What the client throws.

import type * as api from "./api.mjs";

/** The base of the client's errors. */
export class TurnhouseError extends Error {
  override name = this.constructor.name;
}

/** No daemon could be found or started, or the one that was found cannot be used. */
export class DaemonUnavailable extends TurnhouseError {}

/** The connection ended first. What was asked of the daemon may have been done, or not. */
export class Disconnected extends TurnhouseError {}

/** A request was not accepted. `code` and `data` are those of the JSON-RPC error. */
export class RpcError extends TurnhouseError {
  constructor(
    message: string,
    readonly code: number,
    readonly data: Record<string, unknown> = {},
  ) {
    super(message);
  }
}

/** A turn did not complete. */
export class TurnFailed extends TurnhouseError {
  readonly code: api.ErrorCode | "canceled";

  constructor(
    readonly result: api.TurnResult,
    error = result.error,
  ) {
    super(error ? describe(error) : "the turn was canceled");
    this.code = error?.code ?? "canceled";
  }
}

/** A turn's last reply does not fit the schema that was asked for. */
export class OutputInvalid extends TurnFailed {}

/** The call of `stream` failed. `ending` is its `finished` event. */
export class ModelFailed extends TurnhouseError {
  readonly code: api.ErrorCode;

  constructor(
    readonly ending: api.FinishedModelEvent,
    error: api.TurnError,
  ) {
    super(describe(error));
    this.code = error.code;
  }
}

export function notFound(message: string): RpcError {
  return new RpcError(message, -32001, { code: "not_found" });
}

/** Tells of a failure that has no caller to be thrown to. */
export function warn(message: string, cause?: unknown): void {
  const detail = cause instanceof Error ? cause.stack : cause?.toString();
  process.emitWarning(message, { type: "TurnhouseWarning", detail });
}

function describe({ message, detail }: api.TurnError): string {
  // A sidecar wrote the detail, so it is quoted, with any control characters escaped.
  return detail ? `${message}: ${JSON.stringify(detail)}` : message;
}
