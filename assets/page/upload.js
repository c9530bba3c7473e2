// @ts-check
// The user's own images. This browser tab stores them; the server holds them only while they are in use.
import data from "../../page-data";
import { decodeImage } from "./backend.js";
import { formatText } from "./language.js";
import { readStorage, writeStorage } from "./storage.js";

/** @typedef {{ id: string, name: string, png: string }} Upload Settings refer to `id`, and the server to `name`. */
/** @typedef {"photo" | "sample"} Slot A generated sample has its own slot, so that it never replaces a photo. */

/** @type {Partial<Record<Slot, Upload>>} */
export const uploads = JSON.parse(readStorage("sessionStorage", "upload") ?? "null") ?? {};

/** @param {string} image */
export function findUpload(image) {
  return [uploads.photo, uploads.sample].find((upload) => upload?.id === image);
}

/**
 * Decodes a file that is within the size limit.
 * @param {Blob} file @param {string} model The model that generated it, if any.
 * @returns {Promise<{ name: string, png: string } | { error: string }>}
 */
export async function sendImage(file, model = "") {
  if (file.size > data.maxFileBytes) {
    return { error: formatText("picker.too_large", { limit: data.maxFileBytes / 1e6 }) };
  }
  return await decodeImage(file, model);
}

/** @param {Slot} slot @param {{ name: string, png: string }} response */
export function storeUpload(slot, { name, png }, id = name) {
  uploads[slot] = { id, name, png };
  writeStorage("sessionStorage", "upload", JSON.stringify(uploads));
}

/** Sends an upload that the server has evicted again, and resolves to whether that succeeded. @param {string} image */
export async function resendUpload(image) {
  const upload = findUpload(image);
  if (!upload) return false;
  const response = await sendImage(await (await fetch(upload.png)).blob(), image.startsWith("face-") ? "faces" : "");
  if (!("name" in response)) return false;
  if (findUpload(image) === upload) storeUpload(upload === uploads.photo ? "photo" : "sample", response, image);
  return true;
}
