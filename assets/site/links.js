// @ts-check
// Parses a link in the browser. A value is valid if a precomputed scene has it, so no validation rule is needed.
import data from "../../page-data";
import { formatText } from "../page/language.js";
import { findClosestScene, listDifferences } from "./scenes.js";

/** @import { Settings, Value } from "../../page-data" */

/** @param {string} text @param {Value} defaultValue @returns {Value} */
function parseValue(text, defaultValue) {
  try {
    return typeof defaultValue === "string" ? text : JSON.parse(text);
  } catch {
    return text;
  }
}

/** Returns what `read_link` in explorer/ui/links.py would, with the closest scene's settings. @param {string} fragment */
export function parseLink(fragment) {
  const parameters = new URLSearchParams(fragment);
  const [version, view] = [data.linkVersion, parameters.get("view") ?? ""];
  if (parameters.get("v") !== String(version)) return { error: formatText("site.link_version", { version }) };
  if (!Object.hasOwn(data.views, view)) return { error: formatText("site.missing_view") };

  const declarations = data.views[view].settings;
  /** @type {Settings} */
  const requested = {};
  for (const [name, declaration] of Object.entries(declarations)) {
    const text = parameters.get(name);
    requested[name] = text === null ? declaration.default : parseValue(text, declaration.default);
  }
  const isKnownImage = data.examples.includes(String(requested.picture));
  if (!isKnownImage) requested.picture = declarations.picture.default;
  const scene = findClosestScene(view, requested);
  const differences = [...(isKnownImage ? [] : ["picture"]), ...listDifferences(view, requested, scene)];

  const settings = { ...scene.settings };
  for (const [name, declaration] of Object.entries(declarations)) {
    const isOption = data.site.controls[view][name]?.some(([value]) => value === requested[name]);
    if (declaration.local && isOption) settings[name] = requested[name];
    if (declaration.private && !parameters.has(name)) delete settings[name];
  }
  const labels = differences.map((name) => formatText(`control.${name}`) ?? name);
  const [position, stop] = [parameters.get("position") ?? "", parameters.get("stop") ?? ""];
  return {
    view,
    settings,
    position: /^\d+$/.test(position) ? Number(position) : undefined,
    stop: data.guidedPaths.flat().indexOf(data.site.numberedStops[Number(stop) - 1] ?? stop) + 1 || undefined,
    problems: labels.length ? [formatText("site.nearest", { settings: labels.join(", ") })] : [],
  };
}
