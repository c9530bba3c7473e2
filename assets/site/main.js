// @ts-check
// Starts the static site with the app's own modules. See explorer/static_site/page_files.py for the markup.
import "./snapping.js";
import data from "../../page-data";
import { connectAddress } from "../page/address.js";
import * as navigation from "../page/navigation.js";
import { createPicker } from "../page/picker.js";
import { createStage } from "../page/stage.js";
import { selectImage, state, subscribe } from "../page/state.js";
import { addToolbarButtons } from "../page/toolbar-buttons.js";
import { followSystemTheme } from "../player/theme.js";
import { createControls } from "./controls.js";
import { PHOTO_VIEW, snapToScene } from "./scenes.js";

/** @type {Set<string>} */
const mountedViews = new Set();

/** Shows the selected view, and creates its stage and controls on the first visit. */
function showSelectedView() {
  const { view } = state;
  for (const name of Object.keys(data.views)) getElement(`${name}-view`).hidden = name !== view;
  if (!view || mountedViews.has(view)) return;
  mountedViews.add(view);
  const element = getElement(`${view}-view`);
  createControls(/** @type {Element} */ (element.querySelector(".site-controls")), view);
  createStage(element, true);
}

/** @param {string} id */
function getElement(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} picture */
function showImage(picture) {
  snapToScene(PHOTO_VIEW, { picture });
  selectImage(picture, PHOTO_VIEW);
}

followSystemTheme();
subscribe(showSelectedView);
addToolbarButtons(getElement("toolbar"));
navigation.mount(getElement("navigation"));
connectAddress();
if (PHOTO_VIEW in data.views) createPicker(getElement("upload"), showImage);
