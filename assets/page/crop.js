// @ts-check
// A draggable square that selects the part of the image that a fixed-size model receives.
import { make } from "../player/dom.js";
import { formatText } from "./language.js";
import { getImageUrl } from "./picker.js";
import { CROP_SETTINGS, editSettings, getValue } from "./state.js";

const MIN_SIZE = 20; // In percent of the image's shorter side.
const KEY_STEP = 5;
/** Changes of (x, y, size). @type {Record<string, number[]>} */
const KEYS = {
  ArrowLeft: [-1, 0, 0],
  ArrowRight: [1, 0, 0],
  ArrowUp: [0, -1, 0],
  ArrowDown: [0, 1, 0],
  "+": [0, 0, 1],
  "=": [0, 0, 1],
  "-": [0, 0, -1],
};

/**
 * Builds the control in `element`, and returns a function that updates it from the state. A crop is (x, y, size):
 * the square's offsets in percent of the free space on each axis, and its side in percent of the shorter side.
 * @param {HTMLElement} element @param {string} view
 */
export function buildCropControl(element, view) {
  const image = make("img", { alt: "", draggable: false, onload: () => renderSquare() });
  const handle = make("i");
  const square = make("div", { className: "square", role: "application", tabIndex: 0 }, handle);
  square.ariaLabel = square.title = formatText("crop.help");
  const getCrop = () => CROP_SETTINGS.map((name) => Number(getValue(view, name)));
  let crop = getCrop();

  function renderSquare() {
    const [x, y, size] = crop;
    const { naturalWidth: width, naturalHeight: height } = image;
    const [across, down] = [width, height].map((length) => size * Math.min(width, height) / length);
    square.style.cssText = `left:${x * (1 - across / 100)}%;top:${
      y * (1 - down / 100)
    }%;width:${across}%;height:${down}%`;
  }

  /** @param {number[]} values */
  function setCrop(values) {
    crop = values.map((value, index) => Math.round(Math.max(index === 2 ? MIN_SIZE : 0, Math.min(value, 100))));
    renderSquare();
  }

  const commitCrop = () => editSettings(view, Object.fromEntries(CROP_SETTINGS.map((name, i) => [name, crop[i]])));

  square.onpointerdown = (/** @type {PointerEvent} */ start) => {
    const [bounds, initial] = [image, square].map((part) => part.getBoundingClientRect());
    const [shorterSide, isResizing] = [Math.min(bounds.width, bounds.height), start.target === handle];
    square.setPointerCapture(start.pointerId);
    square.onpointermove = (/** @type {PointerEvent} */ event) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      if (isResizing) setCrop([crop[0], crop[1], 100 * (initial.width + (dx + dy) / 2) / shorterSide]);
      const side = crop[2] * shorterSide / 100;
      const toPercent = (/** @type {number} */ offset, /** @type {number} */ length) =>
        length - side < 0.5 ? 50 : 100 * offset / (length - side);
      const [left, top] = [initial.left - bounds.left, initial.top - bounds.top];
      const [x, y] = isResizing ? [left, top] : [left + dx, top + dy];
      setCrop([toPercent(x, bounds.width), toPercent(y, bounds.height), crop[2]]);
    };
  };
  square.onlostpointercapture = () => {
    square.onpointermove = null;
    commitCrop();
  };
  square.onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (!(event.key in KEYS) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    setCrop(crop.map((value, index) => value + KEY_STEP * KEYS[event.key][index]));
    commitCrop();
  };
  element.replaceChildren(
    make("span", { className: "label" }, formatText("crop.title")),
    make("div", { className: "crop" }, image, square),
  );
  return () => {
    const url = getImageUrl(String(getValue(view, "picture")));
    if (image.src !== url) image.src = url;
    if (!square.onpointermove) setCrop(getCrop());
  };
}
