// A running tool's own question, as a form made from its schema.

/** @import { AskUser } from "turnhouse" */
/** @import { Answer } from "./request.js" */

import { plain } from "../parts/format.js";
import { html } from "../parts/html.js";
import { OutsideLink, revealed } from "../parts/text.js";

/**
 * @typedef {object} Field The part of JSON Schema that such a form uses.
 * @property {string} [type]
 * @property {string} [title]
 * @property {string} [description]
 * @property {unknown} [default]
 * @property {unknown} [const]
 * @property {unknown[]} [enum]
 * @property {Field[]} [oneOf]
 * @property {Field[]} [anyOf]
 * @property {Field} [items]
 * @property {number} [minimum]
 * @property {number} [maximum]
 * @property {number} [minLength]
 * @property {number} [maxLength]
 */

/** @param {{ question: AskUser, answer: Answer }} props */
export function Question({ question: { message, schema, url }, answer }) {
  const fields = Object.entries(/** @type {Record<string, Field>} */ (schema?.properties ?? {}));
  const required = Array.isArray(schema?.required) ? schema.required : [];
  /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
  const submit = (event) => {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const values = fields.map(([name, field], at) => [
      name,
      read(field, form.getAll(`field-${at}`).map(String)),
    ]);
    answer({ decision: "allow", content: Object.fromEntries(values) });
  };
  return html`<form class="question stack" onSubmit=${submit}>
    <p class="as-written">${revealed(message ?? "")}</p>
    ${url && html`<p>Its page: <${OutsideLink} href=${url}>${revealed(url)}<//></p>`}
    ${fields.map(
      ([name, field], at) => html`<label class="field">
        <span>${revealed(plain(field.title ?? name))}</span>
        ${control(field, { name: `field-${at}`, required: required.includes(name) })}
        ${field.description && html`<small>${revealed(plain(field.description))}</small>`}
      </label>`,
    )}
    <div class="actions">
      <button type="button" onClick=${() => answer({ decision: "deny" })}>Decline</button>
      <button class="primary">${fields.length ? "Answer" : "Accept"}</button>
    </div>
  </form>`;
}

/** @param {Field} field @returns {Field[]} */
function choicesOf({ items, ...own }) {
  const field = items ?? own;
  const listed = [field.enum, field.oneOf, field.anyOf].find(Array.isArray) ?? [];
  const choices = listed.map((it) => (field.enum ? { const: it } : /** @type {Field} */ (it)));
  return choices.filter((choice) => choice?.const !== undefined);
}

/** @param {Field} field @param {{ name: string, required: boolean }} common */
function control(field, common) {
  const choices = choicesOf(field);
  if (field.type === "boolean") {
    return html`<input type="checkbox" name=${common.name} defaultChecked=${field.default === true} />`;
  }
  if (choices.length) {
    const defaults = [field.default].flat();
    return html`<select ...${common} multiple=${field.type === "array"}>
      ${field.type !== "array" && html`<option value="" />`}
      ${choices.map(
        (choice, at) => html`<option value=${at} defaultSelected=${defaults.includes(choice.const)}>
          ${plain(choice.title ?? choice.const)}
        </option>`,
      )}
    </select>`;
  }
  const limits = isNumber(field)
    ? {
        type: "number",
        step: field.type === "integer" ? 1 : "any",
        min: field.minimum,
        max: field.maximum,
      }
    : { minlength: field.minLength, maxlength: field.maxLength };
  const placeholder = field.type === "array" ? "Several, with commas" : undefined;
  return html`<input ...${common} ...${limits} placeholder=${placeholder} defaultValue=${String(field.default ?? "")} />`;
}

/** Undefined for a field that was left empty. @param {Field} field @param {string[]} entered */
function read(field, entered) {
  const choices = choicesOf(field);
  const [text] = entered;
  if (field.type === "boolean") return entered.length > 0;
  if (!text) return undefined;
  const chosen = entered.map((at) => choices[Number(at)]?.const);
  if (field.type === "array")
    return choices.length ? chosen : text.split(",").map((it) => it.trim());
  if (choices.length) return chosen[0];
  return isNumber(field) ? Number(text) : text;
}

/** @param {Field} field */
const isNumber = ({ type }) => type === "integer" || type === "number";
