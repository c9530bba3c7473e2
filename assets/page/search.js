// @ts-check
// Searches the index of explorer/ui/search_index.py, in all languages at once. It depends on the page data alone.
import data from "../../page-data";
import { make } from "../player/dom.js";
import { showDialog } from "./dialog.js";
import { formatText, language } from "./language.js";
import { applyPreset, showView } from "./state.js";

/** @import { SearchEntry } from "../../page-data" */

const MAX_RESULTS = 20;
const FIELD_WEIGHTS = /** @type {const} */ ([["title", 4], ["detail", 3], ["keywords", 1]]);
const KIND_BONUS = { view: 1.5, term: 1, symbol: 1, preset: 0 };

/** Folds case, Latin accents and punctuation, and puts a space before each token. @param {string} text */
function normaliseText(text) {
  const folded = text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").normalize().toLowerCase();
  return ` ${folded.replace(/[^\p{L}\p{N}]+/gu, " ").trim()}`;
}

/** Returns the weight of the best field that matches `token`, or 0. @param {SearchEntry} entry @param {string} token */
function scoreToken(entry, token) {
  // A Latin token matches the start of a word, so that "ode" misses "model". Korean joins its words.
  const pattern = /^[a-z]/.test(token) ? ` ${token}` : token;
  const scores = FIELD_WEIGHTS.map(([field, weight]) => {
    const text = `${normaliseText(Object.values(entry.texts).map((texts) => texts[field]).join(" "))} `;
    return text.includes(`${pattern} `) ? weight + 0.5 : text.includes(pattern) ? weight : 0;
  });
  return Math.max(...scores);
}

/** Returns the entries that match every token of `query`, best first. @param {string} query */
export function findEntries(query) {
  const tokens = normaliseText(query).split(" ").filter(Boolean);
  if (!tokens.length) return data.searchIndex.filter(({ kind }) => kind === "view");
  return data.searchIndex
    .map((entry) => ({ entry, scores: tokens.map((token) => scoreToken(entry, token)) }))
    .filter(({ scores }) => scores.every(Boolean))
    .map(({ entry, scores }) => ({
      entry,
      score: scores.reduce((a, b) => a + b, KIND_BONUS[entry.kind]),
    }))
    .sort((a, b) => b.score - a.score)
    .slice(0, MAX_RESULTS)
    .map(({ entry }) => entry);
}

/** @param {SearchEntry} entry @param {() => void} closeDialog */
function renderResult({ kind, view, preset, formula, texts }, closeDialog) {
  const { title, detail } = texts[language];
  const label = [formatText(`search.kind.${kind}`), view && formatText(`tab.${data.views[view].tab}`)];
  const children = [
    make("b", formula ? { innerHTML: formula } : { textContent: title }),
    make("small", {}, label.filter(Boolean).join(" · ")),
    make("span", {}, detail),
  ];
  if (!view) return make("div", { className: "result" }, ...children);
  const onclick = () => {
    closeDialog();
    const selected = data.views[view].presets[preset];
    if (selected) applyPreset(view, selected.settings, selected.position ?? undefined);
    else showView(view);
  };
  return make("button", { className: "result", onclick }, ...children);
}

export function showSearch() {
  const title = formatText("search.title");
  const input = make("input", { type: "search", ariaLabel: title, placeholder: formatText("search.hint") });
  const list = make("div", {
    className: "results",
    tabIndex: 0,
    role: "group",
    ariaLabel: formatText("search.results"),
  });
  const dialog = showDialog("search", title, input, list);
  input.oninput = () => {
    const results = findEntries(input.value).map((entry) => renderResult(entry, () => dialog.close()));
    list.replaceChildren(...(results.length ? results : [make("p", { role: "status" }, formatText("search.empty"))]));
  };
  dialog.onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.isComposing) return;
    const targets = [input, ...list.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) targets[targets.indexOf(event.target) + step]?.focus();
    else if (event.key === "Enter" && event.target === input) targets[1]?.click();
    else if (event.key === "Escape") dialog.close(); // A search input would only clear itself.
    else return;
    event.preventDefault();
  };
  input.oninput();
}

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input:not([type=range]), textarea, dialog");
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  showSearch();
});
