// @ts-check
// The control of a prompt: the model's labels as checkboxes, or a text box for a model with a text encoder.
import { make } from "../player/dom.js";
import { formatText } from "./language.js";
import { editSettings, getValue } from "./state.js";

/** @import { PromptOptions } from "../../page-data" */

const MAX_TEXT_LENGTH = 300;

/** @param {string} view @param {string} name */
function getPrompt(view, name) {
  return /** @type {string[]} */ (getValue(view, name));
}

/** @param {string} view @param {string} name @param {string} label */
function createTextBox(view, name, label) {
  const box = make("textarea", { rows: 2, maxLength: MAX_TEXT_LENGTH, ariaLabel: label });
  box.placeholder = formatText("prompt.hint");
  // A run may take minutes, so only Enter or leaving the box submits the text.
  box.onchange = () => editSettings(view, { [name]: [box.value.trim()].filter(Boolean) });
  box.onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    box.onchange();
  };
  return box;
}

/** @param {string} view @param {string} name @param {PromptOptions} options */
function createChips(view, name, { groups, exclusive = true }) {
  const chips = groups.flatMap((group, index) =>
    group.map(([value, label]) => {
      const replaced = exclusive ? group.map(([other]) => other) : [value];
      const onchange = () => {
        const retained = getPrompt(view, name).filter((other) => !replaced.includes(other));
        editSettings(view, { [name]: checkbox.checked ? [...retained, value] : retained });
      };
      const checkbox = make("input", { type: "checkbox", value, onchange });
      return make("label", { className: index % 2 ? "odd" : "" }, checkbox, make("span", {}, label));
    })
  );
  return make("div", { className: "chips" }, ...chips);
}

/**
 * Builds the control in `element`, and returns a function that updates it from the state.
 * @param {HTMLElement} element @param {string} view @param {string} name @param {string} label
 * @param {PromptOptions} options @param {boolean} isCollapsed Whether the labels are behind a one-line summary.
 */
export function buildPromptControl(element, view, name, label, options, isCollapsed) {
  const editor = options.text ? createTextBox(view, name, label) : createChips(view, name, options);
  const selection = make("b");
  // Opening one prompt of a view closes the others, so that two sets of labels are never confused.
  const details = make(
    "details",
    { name: `prompts-${view}`, open: !isCollapsed },
    make("summary", {}, label, selection),
    editor,
  );
  element.replaceChildren(...(options.text ? [make("span", { className: "label" }, label), editor] : [details]));
  let renderedText = "";
  return () => {
    const prompt = getPrompt(view, name);
    if (options.text && renderedText !== prompt.join(", ")) editor.value = renderedText = prompt.join(", ");
    for (const checkbox of editor.querySelectorAll("input")) checkbox.checked = prompt.includes(checkbox.value);
    const labels = options.groups.flat().filter(([value]) => prompt.includes(value)).map(([, text]) => text);
    selection.textContent = labels.join(", ") || formatText("prompt.empty");
  };
}
