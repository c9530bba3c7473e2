// @ts-check
// The page's language: the stored selection, or else the browser's preference.
import data from "../../page-data";
import { notifyListeners } from "./state.js";
import { readStorage, writeStorage } from "./storage.js";

/** @type {(() => void)[]} */
const listeners = [];
const preferred = [readStorage("localStorage", "language"), ...navigator.languages.map((tag) => tag.split("-")[0])];

export const LANGUAGES = Object.keys(data.texts);
/** @type {string} */
export let language = preferred.find((name) => name && LANGUAGES.includes(name)) ?? LANGUAGES[0];

/** @param {string} key @param {Record<string, unknown>} values */
export function formatText(key, values = {}) {
  return data.texts[language][key]?.replace(/\{(\w+)\}/g, (placeholder, name) => String(values[name] ?? placeholder));
}

/** Returns a proxy for the texts under `name`, in the current language.
 * @param {string} name @returns {Record<string, string>} */
export function getTextSection(name) {
  return new Proxy({}, { get: (_, key) => formatText(`${name}.${String(key)}`) });
}

/** Calls `renderTexts` now, and after each change of language. @param {() => void} renderTexts */
export function onLanguageChange(renderTexts) {
  listeners.push(renderTexts);
  renderTexts();
}

/** @param {string} selected */
export function setLanguage(selected) {
  writeStorage("localStorage", "language", language = selected);
  for (const renderTexts of listeners) renderTexts();
  notifyListeners();
}
