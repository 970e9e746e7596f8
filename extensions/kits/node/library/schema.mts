// Schemas of any library that follows Standard Schema, such as Zod or ArkType.

import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { Failure } from "../turnhouse.mjs";

/** A schema that checks a value, and can also be written as JSON Schema for the model. */
export type Schema<T> = StandardSchemaV1<unknown, T> & StandardJSONSchemaV1<unknown, T>;

export function toJsonSchema(schema: Schema<unknown>): Record<string, unknown> {
  if (!schema?.["~standard"]?.jsonSchema) {
    throw new TypeError("a schema has to follow Standard JSON Schema, as Zod's do since 4.2");
  }
  // What the model writes is the schema's input, before any default or transform.
  return schema["~standard"].jsonSchema.input({ target: "draft-2020-12" });
}

/** Throws a `Failure` that says what is wrong. */
export async function parse<T>(schema: Schema<T>, value: unknown): Promise<T> {
  const result = await schema["~standard"].validate(value);
  if (result.issues) throw new Failure(result.issues.map(describe).join("; "));
  return result.value;
}

function describe({ path = [], message }: StandardSchemaV1.Issue): string {
  const keys = path.map((each) => String(typeof each === "object" ? each.key : each));
  return keys.length > 0 ? `${keys.join(".")}: ${message}` : message;
}
