// @ts-check
// Finds the precomputed scene that is closest to a view's settings.
import data from "../../page-data";
import { addOverrides, getSettings, isApplicable } from "../page/state.js";

/** @import { Settings, Value } from "../../page-data" */
/** @typedef {{ settings: Settings, files: string[], isTemplate?: boolean }} Scene */

export const PHOTO_VIEW = "forward";
// The image and the seed count least, because they seldom change what a view teaches.
const COSTS = { own: 1, other: 100, required: 10_000 };

/** Compares lists as sets, as the server's validation does. @param {Value} first @param {Value} second */
export function areEqual(first, second) {
  return JSON.stringify([first].flat().sort()) === JSON.stringify([second].flat().sort());
}

/** Returns the settings that `scene` depends on and has other values for. @param {string} view @param {Settings} settings @param {Scene} scene */
export function listDifferences(view, settings, scene) {
  return Object.keys(scene.settings).filter((name) =>
    !data.views[view].settings[name].local && isApplicable(view, name, scene.settings) &&
    !areEqual(settings[name], scene.settings[name])
  );
}

/**
 * Of equally close scenes it returns the first. A template matches any image.
 * @param {string} view @param {Settings} settings @param {string} required A setting that outweighs all others.
 * @returns {Scene}
 */
export function findClosestScene(view, settings, required = "") {
  const templates = (view === PHOTO_VIEW ? data.site.templates : []).map((template) => (
    { ...template, settings: { ...template.settings, picture: settings.picture }, isTemplate: true }
  ));
  const scenes = [...data.site.scenes[view], ...templates];
  const getCost = (/** @type {string} */ name) =>
    COSTS[name === required ? "required" : data.views[view].settings[name].own ? "own" : "other"];
  const costs = scenes.map((scene) =>
    listDifferences(view, settings, scene).reduce((sum, name) => sum + getCost(name), 0)
  );
  return scenes[costs.indexOf(Math.min(...costs))];
}

/** Overrides the settings in which `view`, after `change`, differs from its closest scene. @param {string} view @param {Settings} change At most one setting. */
export function snapToScene(view, change = {}) {
  addOverrides(view, change);
  const settings = getSettings(view);
  const scene = findClosestScene(view, settings, Object.keys(change)[0]);
  const names = listDifferences(view, settings, scene);
  addOverrides(view, Object.fromEntries(names.map((name) => [name, scene.settings[name]])));
}
