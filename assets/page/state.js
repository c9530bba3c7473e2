// @ts-check
// The page's state. The controls, the stages and the address subscribe to it.
//
// A setting's value is the first of: an override, an edit, its default. An edit is made by hand, and is shared by all
// views if the setting `follows`. An override comes from a preset, a quiz or a link, and belongs to one view.
import data from "../../page-data";
import { readStorage, writeStorage } from "./storage.js";

/** @import { Settings, Value } from "../../page-data" */
/** @typedef {Record<string, Settings>} SettingsByScope */

const SHARED_SCOPE = "";
const ANY_VALUE = "*"; // In a condition, it matches any non-empty list.
export const CROP_SETTINGS = ["crop_x", "crop_y", "crop_size"];

export const state = {
  /** The visible view. It is empty until the address has been parsed. */
  view: "",
  /** The timeline's position, or undefined for the scene's default. @type {number | undefined} */
  position: undefined,
  /** Whether the timeline has yet to seek to `position`. */
  isSeekPending: false,
  /** The 1-based index of the guided path's stop. @type {number | undefined} */
  stop: undefined,
};

const stored = JSON.parse((location.hash && readStorage("sessionStorage", "settings")) || "null") ?? {};
/** `state` before the page was reloaded. @type {typeof state | undefined} */
export const storedState = stored.state;
/** @type {SettingsByScope} */
const edits = stored.edits ?? {};
/** @type {SettingsByScope} */
const overrides = stored.overrides ?? {};
/** For each view with a start button, the scene key at which it was pressed. @type {Record<string, string>} */
const startedKeys = stored.startedKeys ?? {};
/** For each view, where its run was stopped. @type {Record<string, { sceneKey: string, position: number }>} */
export const stoppedRuns = stored.stoppedRuns ?? {};
/** @type {((isNavigation: boolean) => void)[]} */
const listeners = [];

addEventListener("pagehide", () => {
  writeStorage("sessionStorage", "settings", JSON.stringify({ state, edits, overrides, startedKeys, stoppedRuns }));
});

/** `isNavigation` is true for a change that gets a history entry. @param {(isNavigation: boolean) => void} listener */
export function subscribe(listener) {
  listeners.push(listener);
}

export function notifyListeners(isNavigation = false) {
  for (const listener of listeners) listener(isNavigation);
}

/** Returns the declaration in `view`, or else in the first view that shares it. @param {string} view @param {string} name */
function getDeclaration(view, name) {
  return data.views[view]?.settings[name] ?? data.sharedSettings[name];
}

/**
 * Returns the scope and the key under which an edit is stored. A model is shared only among starts of one kind.
 * @param {string} view @param {string} name @returns {[Settings, string]}
 */
function locateEdit(view, name) {
  const { follows, type } = getDeclaration(view, name);
  const key = type === "model" ? `${name} from ${startsFromImage(view) ? "image" : "noise"}` : name;
  return [edits[follows ? SHARED_SCOPE : view] ??= {}, key];
}

/** @param {string} view */
function startsFromImage(view) {
  const conditions = Object.keys(data.views[view].settings.picture.when).filter(Boolean);
  return isApplicable(view, "picture", Object.fromEntries(conditions.map((name) => [name, getValue(view, name)])));
}

/** Also resolves a shared setting that `view` does not declare, such as t. @param {string} view @param {string} name @returns {Value} */
export function getValue(view, name) {
  const [[scope, key], declaration] = [locateEdit(view, name), getDeclaration(view, name)];
  if (name in (overrides[view] ?? {})) return overrides[view][name];
  if (key in scope) return scope[key];
  return declaration.type === "model" && declaration.follows ? data.model : declaration.default;
}

/** Returns all of a view's settings except `run`. @param {string} view @returns {Settings} */
export function getSettings(view) {
  const names = Object.keys(data.views[view].settings).filter((name) => name !== "run");
  return Object.fromEntries(names.map((name) => [name, getValue(view, name)]));
}

/** Adds overrides, and notifies no listener. @param {string} view @param {Settings} changes */
export function addOverrides(view, changes) {
  Object.assign(overrides[view] ??= {}, changes);
}

/** @param {string} view */
export function getOverriddenNames(view) {
  return Object.keys(overrides[view] ?? {});
}

/** Returns whether a setting has no `when` condition, or one that holds. @param {string} view @param {string} name @param {Settings} settings */
export function isApplicable(view, name, settings) {
  const conditions = Object.entries(data.views[view].settings[name].when);
  return !conditions.length ||
    conditions.some(([other, accepted]) =>
      [settings[other]].flat().some((value) => accepted.includes(String(value)) || accepted.includes(ANY_VALUE))
    );
}

/** Returns the applicable settings. @param {string} view */
export function getActiveSettings(view, settings = getSettings(view)) {
  return Object.fromEntries(Object.entries(settings).filter(([name]) => isApplicable(view, name, settings)));
}

/** Returns a string that is equal for settings that give the same scene. @param {string} view */
export function getSceneKey(view, settings = getSettings(view)) {
  const entries = Object.entries(getActiveSettings(view, settings));
  return JSON.stringify(entries.filter(([name]) => !data.views[view].settings[name].local));
}

/** Returns whether the view shows only its first frame until its start button is pressed. @param {string} view */
export function isWaitingForStart(view) {
  return "run" in data.views[view].settings && startedKeys[view] !== getSceneKey(view);
}

/** Deletes the overrides for which `predicate` is true. @param {(view: string, name: string) => unknown} predicate */
function deleteOverrides(predicate) {
  for (const [view, values] of Object.entries(overrides)) {
    for (const name of Object.keys(values)) if (predicate(view, name)) delete values[name];
  }
}

/** Stores an edit, which replaces the setting's overrides in its scope. @param {string} view @param {string} name @param {Value} value */
function storeEdit(view, name, value) {
  const [[scope, key], { follows }] = [locateEdit(view, name), getDeclaration(view, name)];
  scope[key] = value;
  deleteOverrides((other, overridden) =>
    overridden === name && (other === view || (follows && getDeclaration(other, name)?.follows))
  );
}

/** @param {string} view @param {Settings} changes */
export function editSettings(view, changes) {
  const wasFromImage = startsFromImage(view);
  for (const [name, value] of Object.entries(changes)) {
    storeEdit(view, name, value);
    if (!getDeclaration(view, name).drawn) continue;
    // A shared drawing is visible in other views only together with the setting that selects it.
    for (const other of Object.keys(getDeclaration(view, name).when)) storeEdit(view, other, getValue(view, other));
  }
  if (wasFromImage !== startsFromImage(view)) {
    deleteOverrides((other, name) => other === view && getDeclaration(view, name)?.type === "model");
  }
  if (startedKeys[view] !== getSceneKey(view)) delete startedKeys[view];
  notifyListeners();
}

/** Selects an image, and shows it: in `view` if that can start from an image, and else in Forward. @param {string} image */
export function selectImage(image, view = state.view) {
  // A preset's model and crop were chosen for the preset's image.
  deleteOverrides((other, name) =>
    CROP_SETTINGS.includes(name) || (getDeclaration(other, name)?.type === "model" && startsFromImage(other))
  );
  if (image !== getValue(view, "picture")) { for (const name of CROP_SETTINGS) delete edits[SHARED_SCOPE][name]; }
  storeEdit(view, "picture", image);
  const [name, [value]] = Object.entries(data.views[view].settings.picture.when)[0] ?? ["", []];
  if (startsFromImage(view) || value) editSettings(view, startsFromImage(view) ? {} : { [name]: value });
  showView(startsFromImage(view) ? view : "forward");
}

/** Shows a view with its current settings. @param {string} view */
export function showView(view) {
  if (view === state.view) return;
  Object.assign(state, { view, position: undefined, isSeekPending: false });
  notifyListeners(true);
}

/**
 * Shows a view with `changes` as overrides, and starts it unless `changes.run` is false.
 * @param {string} view @param {Settings} changes @param {number} [position]
 */
export function openView(view, { run, ...changes }, position, isNavigation = true) {
  addOverrides(view, changes);
  startedKeys[view] = run === false ? "" : getSceneKey(view);
  Object.assign(state, { view, position, isSeekPending: true });
  notifyListeners(isNavigation);
}

/**
 * Opens a view for a preset or a quiz. A setting that will not apply keeps its value, and the user's own image, seed
 * and drawings replace those of an earlier preset.
 * @param {string} view @param {Settings} changes @param {number} [position]
 */
export function applyPreset(view, changes, position) {
  delete stoppedRuns[view];
  deleteOverrides((other, name) => other === view && getDeclaration(view, name)?.own);
  const settings = { ...getSettings(view), ...changes };
  const applicable = Object.entries(changes).filter(([name]) => isApplicable(view, name, settings));
  openView(view, Object.fromEntries(applicable), position);
}

/**
 * Opens a view with `settings` as its only overrides. The link's image, seed and drawings become the user's own where
 * the user has none yet.
 * @param {string} view @param {Settings} settings @param {number} [position]
 */
export function applyLink(view, settings, position, adoptsOwnSettings = true) {
  overrides[view] = {};
  for (const [name, value] of Object.entries(settings)) {
    const [scope, key] = locateEdit(view, name);
    const isAdopted = adoptsOwnSettings && name !== "run" && getDeclaration(view, name).own && !(key in scope);
    if (isAdopted) scope[key] = value;
    else if (name !== "run") overrides[view][name] = value;
  }
  openView(view, { run: settings.run }, position, false);
}

/**
 * @param {number | undefined} position @param {number} [t] The timestep at `position`, on a shared timeline.
 * @param {boolean} isEdit Whether the user moved the timeline, as opposed to a preset or a link.
 */
export function setPosition(position, t, isEdit = true) {
  Object.assign(state, { position, isSeekPending: false });
  if (t !== undefined && isEdit) storeEdit(state.view, "t", t);
  else if (t !== undefined) (overrides[state.view] ??= {}).t = t;
  notifyListeners();
}
