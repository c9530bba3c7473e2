// @ts-check
// Selects the image: a file, a paste, a drop, the webcam or an example.
import data from "../../page-data";
import { make } from "../player/dom.js";
import { getTextSection, onLanguageChange } from "./language.js";
import { route } from "./server.js";
import { getValue, selectImage, state, subscribe } from "./state.js";
import { findUpload, sendImage, storeUpload, uploads } from "./upload.js";
import { takePhoto } from "./webcam.js";

const texts = getTextSection("picker");

/** Returns the URL of an example or an upload. @param {string} image */
export function getImageUrl(image) {
  return findUpload(image)?.png ?? route(`assets/examples/${image}.png`).href;
}

/** @param {HTMLElement} element */
export function mount(element) {
  createPicker(element, selectImage);
}

/** @param {Element} element An element that contains an empty `.picker`. @param {(image: string) => void} onSelect */
export function createPicker(element, onSelect) {
  const picker = /** @type {HTMLElement} */ (element.querySelector(".picker"));
  const alert = make("div", { className: "picker-alert", role: "alert", hidden: true, onclick: () => showError("") });
  const input = make("input", { type: "file", accept: "image/*,.heic,.heif", hidden: true });
  const thumbnails = [
    ...data.examples.map((name) => createThumbnail(`example.${name}`, () => name)),
    createThumbnail("sample", () => uploads.sample?.id),
    createThumbnail("own", () => uploads.photo?.id),
  ];
  let [requestId, renderedImage] = [0, ""];

  /** @param {string} message */
  function showError(message) {
    Object.assign(alert, { textContent: message, hidden: !message });
  }

  /** @param {string} textKey @param {() => string | undefined} getImage */
  function createThumbnail(textKey, getImage) {
    const onclick = () => handleSelection(String(getImage()));
    return { textKey, getImage, button: make("button", { className: "thumbnail", onclick }, make("img", { alt: "" })) };
  }

  function renderThumbnails() {
    renderedImage = String(getValue(state.view, "picture"));
    for (const { textKey, getImage, button } of thumbnails) {
      const image = getImage();
      if (image && button.firstChild.src !== getImageUrl(image)) button.firstChild.src = getImageUrl(image);
      button.ariaLabel = button.title = texts[textKey];
      Object.assign(button, { ariaPressed: image === renderedImage, hidden: !image });
    }
  }

  /** @param {string} image */
  function handleSelection(image) {
    requestId++;
    showError("");
    picker.ariaBusy = "false";
    onSelect(image);
  }

  /** @param {Blob | null | undefined} file */
  async function uploadFile(file) {
    if (!file) return;
    const id = ++requestId;
    picker.ariaBusy = "true";
    const response = await sendImage(file);
    if (id !== requestId) return;
    picker.ariaBusy = "false";
    if ("error" in response) return showError(`${file instanceof File ? file.name : texts.webcam}: ${response.error}`);
    storeUpload("photo", response);
    handleSelection(response.name);
  }

  /** @param {DragEvent} event */
  function handleDrag(event) {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    picker.classList.toggle("dropping", event.type === "dragover");
    if (event.type === "drop") uploadFile(event.dataTransfer.files[0]);
  }

  input.onchange = () => {
    uploadFile(input.files[0]);
    input.value = ""; // So that selecting the same file again fires a change event.
  };
  addEventListener("keydown", ({ key }) => key === "Escape" && showError(""));
  addEventListener("paste", (event) => uploadFile(event.clipboardData?.files[0]));
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) addEventListener(type, handleDrag);

  const browseButton = make("button", { className: "browse", onclick: () => input.click() });
  const webcamButton = make("button", {
    onclick: () => takePhoto(texts).then(uploadFile, () => showError(texts.no_webcam)),
  });
  onLanguageChange(() => {
    browseButton.replaceChildren(texts.upload, make("small", {}, texts.hint));
    webcamButton.textContent = texts.webcam;
    picker.dataset.drop = texts.drop;
    renderThumbnails();
  });
  subscribe(() => renderedImage !== getValue(state.view, "picture") && renderThumbnails());
  picker.append(...thumbnails.map(({ button }) => button), input, browseButton, webcamButton, alert);
}
