// @ts-check
// Reads texts that hold every language. See MULTILINGUAL in explorer/texts.py.
import { language, LANGUAGES } from "../page/language.js";

const INNERMOST_GROUP = /\ue000([^\ue000\ue002]*)\ue002/g;
const SEPARATOR = "\ue001";

/** Returns a copy of `value` with each string in the current language. @template T @param {T} value @returns {T} */
export function selectLanguage(value) {
  return /** @type {T} */ (selectVersion(value, LANGUAGES.indexOf(language)));
}

/** @param {unknown} value @param {number} index @returns {unknown} */
function selectVersion(value, index) {
  if (typeof value === "string") {
    const selected = value.replace(INNERMOST_GROUP, (_, group) => group.split(SEPARATOR)[index]);
    return selected === value ? value : selectVersion(selected, index);
  }
  if (Array.isArray(value)) return value.map((item) => selectVersion(item, index));
  if (value?.constructor !== Object) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, selectVersion(item, index)]));
}
