// @ts-check
// Synchronises Gradio's components with the state. See explorer/ui/controls.py.
import data from "../../page-data";
import { language } from "./language.js";
import { editSettings, getSettings, getValue, isApplicable, state, subscribe } from "./state.js";

/** @import { Value } from "../../page-data" */
/** @typedef {Record<string, Record<string, unknown>>} Properties By component id. */

const ids = Object.keys(data.components);
/** The properties that Gradio has. @type {Properties} */
const actual = Object.fromEntries(ids.map((id) => [id, { ...Object.values(data.components[id])[0], visible: true }]));

/** Returns the expected properties of the tabs, the header and the visible view. */
function getExpectedProperties() {
  const { view } = state;
  const settings = getSettings(view);
  const visibleIds = ids.filter((id) => ["", view].includes(id.split("/")[0]));
  /** @type {Properties} */
  const properties = Object.fromEntries(visibleIds.map((id) => [id, { ...data.components[id][language] }]));
  properties.tabs = { selected: view };
  for (const [name, value] of Object.entries(settings)) {
    Object.assign(properties[`/${name}`] ?? {}, { value });
    Object.assign(properties[`${view}/${name}`] ?? {}, { value, visible: isApplicable(view, name, settings) });
  }
  return properties;
}

/** Returns, for each component, the entries of the properties that differ from the expected ones. */
function findDifferences() {
  const expected = getExpectedProperties();
  return ids.map((id) =>
    Object.entries(expected[id] ?? {}).filter(([name, value]) =>
      JSON.stringify(value) !== JSON.stringify(actual[id][name])
    )
  );
}

/** Returns the outputs of the event that `connectControls` triggers. */
export function collectUpdates() {
  return findDifferences().map((entries, index) => {
    const update = Object.fromEntries(entries);
    Object.assign(actual[ids[index]], update);
    return { __type__: "update", ...update };
  });
}

/** @param {string} view It is empty for the header's controls. @param {string} name @param {Value} value */
export function handleInput(view, name, value) {
  actual[`${view}/${name}`].value = value;
  editSettings(view || state.view, { [name]: value });
}

export function incrementSeed() {
  editSettings(state.view, { seed: Number(getValue(state.view, "seed")) + 1 });
}

/** Gradio clamps a number box when it loses the focus, and fires no input event. @param {FocusEvent} event */
function storeClampedValue({ target }) {
  if (!(target instanceof HTMLInputElement) || target.type !== "number") return;
  const [, view, name] = target.closest("[id^=control-]")?.id.split("-") ?? [];
  const before = target.value;
  setTimeout(() => {
    const isClamped = target.value !== before && [target.min, target.max].includes(target.value);
    if (name && isClamped && [state.view, ""].includes(view)) handleInput(view, name, target.valueAsNumber);
  });
}

/** @param {{ value: number }} trigger The props of a component whose change event calls `collectUpdates`. */
export function connectControls(trigger) {
  let changeCount = 0;
  subscribe(() => {
    if (state.view && findDifferences().some((entries) => entries.length)) trigger.value = ++changeCount;
  });
  addEventListener("blur", storeClampedValue, { capture: true });
}
