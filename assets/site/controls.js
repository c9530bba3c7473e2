// @ts-check
// A view's controls: one group of radio buttons for each precomputed setting, and a button for the defaults.
import data from "../../page-data";
import { formatText, onLanguageChange } from "../page/language.js";
import { applyPreset, getSettings, isApplicable, notifyListeners, state, subscribe } from "../page/state.js";
import { make } from "../player/dom.js";
import { selectLanguage } from "./multilingual.js";
import { areEqual, PHOTO_VIEW, snapToScene } from "./scenes.js";

/** @import { Value } from "../../page-data" */

/** Returns the group's element, and a function that updates it. @param {string} view @param {string} name @param {[Value, string][]} options */
function createRadioGroup(view, name, options) {
  const inputs = options.map(([value]) => {
    const onchange = () => (snapToScene(view, { [name]: value }), notifyListeners());
    return make("input", { type: "radio", name: `${view}-${name}`, onchange });
  });
  const [legend, captions] = [make("legend"), options.map(() => make("span"))];
  const labels = inputs.map((input, index) => make("label", {}, input, captions[index]));
  const element = make("fieldset", {}, legend, make("div", { className: "chips" }, ...labels));
  onLanguageChange(() => {
    legend.textContent = formatText(`control.${name}`);
    options.forEach(([, label], index) => (captions[index].textContent = selectLanguage(label)));
  });
  const update = () => {
    const settings = getSettings(view);
    element.hidden = !isApplicable(view, name, settings);
    options.forEach(([value], index) => (inputs[index].checked = areEqual(value, settings[name])));
  };
  return { element, update };
}

/** @param {Element} element @param {string} view */
export function createControls(element, view) {
  const groups = Object.entries(data.site.controls[view]).map(([name, options]) =>
    createRadioGroup(view, name, options)
  );
  const [defaultScene, ...otherScenes] = data.site.scenes[view];
  const defaults = Object.entries(defaultScene.settings).filter(([name]) => view !== PHOTO_VIEW || name !== "picture");
  const onclick = () => applyPreset(view, Object.fromEntries(defaults));
  const button = make("button", { className: "again", hidden: !otherScenes.length, onclick });
  onLanguageChange(() => (button.textContent = formatText("site.defaults")));
  element.append(...groups.map((group) => group.element), button);
  const update = () => state.view === view && groups.forEach((group) => group.update());
  subscribe(update);
  update();
}
