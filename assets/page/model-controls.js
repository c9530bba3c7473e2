// @ts-check
// Controls whose options depend on the model. A scene sends them as JSON in its constant "control NAME".
import data from "../../page-data";
import { buildCropControl } from "./crop.js";
import { formatText, language } from "./language.js";
import { buildPromptControl } from "./prompt.js";
import { CROP_SETTINGS, getSettings, isApplicable, state, subscribe } from "./state.js";

/** The constants of each view's latest scene. @type {Map<string, Record<string, unknown>>} */
const sceneConstants = new Map();
/** @type {(() => void)[]} */
const renderers = [];

/** @param {string} view @param {Record<string, unknown>} constants */
export function setSceneConstants(view, constants) {
  sceneConstants.set(view, constants);
  for (const render of renderers) render();
}

/** @param {HTMLElement} wrapper An element that contains an empty `.model-control`. */
export function mount(wrapper) {
  const element = /** @type {HTMLElement} */ (wrapper.querySelector(".model-control"));
  const { view = "", name = "" } = element.dataset;
  const declarations = data.views[view].settings;
  const isCrop = name === "crop";
  const firstPrompt = Object.keys(declarations).find((other) => declarations[other].type === "prompt");
  let [builtKey, updateControl] = ["", () => {}];

  function render() {
    if (state.view !== view) return;
    const json = sceneConstants.get(view)?.[`control ${name}`];
    const options = json ? JSON.parse(String(json)) : data.views[view].prompts[name]?.[language];
    const hasOptions = isCrop ? options : options?.text || options?.groups.length;
    element.hidden = !hasOptions || !isApplicable(view, isCrop ? CROP_SETTINGS[0] : name, getSettings(view));
    if (element.hidden) return;
    const key = JSON.stringify([options, language]);
    if (key !== builtKey) {
      const isCollapsed = name !== firstPrompt && !element.querySelector("details[open]");
      updateControl = isCrop
        ? buildCropControl(element, view)
        : buildPromptControl(element, view, name, formatText(`control.${name}`), options, isCollapsed);
      builtKey = key;
    }
    updateControl();
  }

  renderers.push(render);
  subscribe(render);
  render();
}
