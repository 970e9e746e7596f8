// What a record says, in a few words.

/** @import { Usage } from "turnhouse" */

import { bytes, compact, counted, duration, money, tokens } from "../parts/format.js";

/**
 * The fields that are read here. Each kind of record has some of them.
 * @typedef {{ seq: number, timestamp: string, event: string, usage?: Usage, changed?: string[], losses?: string[],
 *   caller?: Partial<Record<"user" | "machine" | "client" | "key" | "project", string>> }
 *   & Partial<Record<"call_id" | "session_id" | "turn_id" | "plugin_id" | "provider_id" | "model_id" | "name" | "hook"
 *     | "action" | "target" | "actor" | "host" | "destination" | "proxy" | "outcome" | "decision" | "decided_by"
 *     | "error_class" | "currency" | "cost_source" | "purpose" | "request_digest" | "request_id" | "set_aside", string>>
 *   & Partial<Record<"port" | "duration_ms" | "first_event_ms" | "cost" | "request_bytes" | "sent_bytes"
 *     | "received_bytes" | "records" | "memories", number>>} AuditRecord
 */

/** @type {Record<string, string>} */
export const EVENTS = {
  provider_intent: "Call sent",
  provider_outcome: "Call ended",
  provider_listing: "Models listed",
  tool: "Tool call",
  egress: "Connection",
  egress_closed: "Connection closed",
  hook: "Hook",
  spawn: "Extension start",
  command: "Extension command",
  errand: "Errand",
  trust: "Trust changed",
  config: "Config changed",
  policy: "Policy changed",
  deletion: "Deletion",
  telemetry: "Telemetry",
  repair: "Log repaired",
  restored: "Log restored",
};

/** The schema leaves a record open, since later releases add to it. @param {unknown} record */
export const asRecord = (record) => /** @type {AuditRecord} */ (record);

/** @param {AuditRecord} record */
export const kindOf = ({ event, outcome }) =>
  outcome === "blocked" ? "Call refused" : (EVENTS[event] ?? event);

/** @param {AuditRecord} record */
export const modelOf = (record) =>
  [record.plugin_id, record.provider_id, record.model_id].filter(Boolean).join(":");

/** What it is about. @param {AuditRecord} record */
export function subjectOf(record) {
  const { host, port, name, hook, action, target, purpose, changed, memories, session_id, event } =
    record;
  if (host) return `${host}:${port}`;
  if (event === "deletion") return session_id ? `session ${session_id}` : `${memories} memories`;
  const parts = [
    modelOf(record),
    name,
    hook,
    action,
    target,
    purpose,
    changed?.join(", "),
    record.set_aside,
  ];
  return parts.filter(Boolean).join(" ") || record.destination;
}

/** What else there is to know at a glance. @param {AuditRecord} record */
export function detailOf(record) {
  const { usage, cost, sent_bytes: sent, decided_by: by, request_bytes: size } = record;
  const isIntent = record.event === "provider_intent";
  const parts = [
    record.error_class,
    isIntent && size !== undefined && `${bytes(size)} to ${record.destination ?? "its sidecar"}`,
    record.outcome === "ok" && duration(record.duration_ms),
    usage && `${compact(tokens(usage))} tokens`,
    cost !== undefined && money(cost, record.currency),
    sent !== undefined && `${bytes(sent)} sent, ${bytes(record.received_bytes ?? 0)} received`,
    record.host && record.plugin_id && `for ${record.plugin_id}`,
    (by ?? record.actor) && `by ${by ?? record.actor}`,
    record.records !== undefined && counted(record.records, "record"),
    record.caller?.key && `key ${record.caller.key}`,
  ];
  return parts.filter(Boolean).join(" · ");
}
