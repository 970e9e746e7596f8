// Templates that make elements. A value in one is never parsed as markup.

import htm from "htm";
import { h } from "preact";

export const html = htm.bind(h);

/** @typedef {import("preact").ComponentChildren} Children */
