// @ts-check
// Decodes the user's photo in the browser, and inserts an image into explorer/static_site/forward_template.py's scene.
import data from "../../page-data";
import { formatText } from "../page/language.js";
import { make } from "../player/dom.js";

/** @typedef {{ shape: number[], data: Float32Array }} FloatArray */

/** Draws an image on white, with at most the working size on its longer side. @param {Blob} file */
async function drawImage(file) {
  const bitmap = await createImageBitmap(file); // It applies the EXIF orientation.
  const scale = Math.min(1, data.site.workingSize / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
  /** @type {CanvasRenderingContext2D} */
  const context = make("canvas", { width, height }).getContext("2d");
  Object.assign(context, { fillStyle: "#fff", imageSmoothingQuality: "high" }).fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return context;
}

/** @param {Blob} file */
export async function decodeImage(file) {
  try {
    const { canvas } = await drawImage(file);
    return { name: `photo-${Date.now()}`, png: canvas.toDataURL() };
  } catch {
    return { error: formatText("site.not_an_image") };
  }
}

/**
 * Returns the constants x₀, in [-1, 1], and ε, cropped to the same shape (3, H, W).
 * @param {string} url @param {FloatArray} noise
 */
export async function createImageConstants(url, noise) {
  const context = await drawImage(await (await fetch(url)).blob());
  const { width, height } = context.canvas;
  const pixels = context.getImageData(0, 0, width, height).data;
  const [, noiseHeight, noiseWidth] = noise.shape;
  const [x0, eps] = [new Float32Array(3 * height * width), new Float32Array(3 * height * width)];
  for (let channel = 0, index = 0; channel < 3; channel++) {
    for (let row = 0; row < height; row++) {
      for (let column = 0; column < width; column++, index++) {
        x0[index] = Math.fround(pixels[4 * (row * width + column) + channel] / 127.5) - 1;
        eps[index] = noise.data[(channel * noiseHeight + row) * noiseWidth + column];
      }
    }
  }
  const shape = [3, height, width];
  return { x0: { shape, data: x0 }, eps: { shape, data: eps } };
}
