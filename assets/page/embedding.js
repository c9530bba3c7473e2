// @ts-check
// An SVG in an <img> cannot load external resources. These functions inline them and rasterise the SVG.
import { colourOf, make } from "../player/dom.js";

const WEBKIT_DELAY_MS = 150;

/** @param {Blob} blob @returns {Promise<string>} */
export function toDataUrl(blob) {
  const reader = new FileReader();
  reader.readAsDataURL(blob);
  return new Promise((resolve) => (reader.onload = () => resolve(String(reader.result))));
}

/** @param {string} text */
export function escapeXml(text) {
  return text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** @param {string} family */
const stripQuotes = (family) => family.replace(/["']/g, "");

/** Returns the @font-face rules of the loaded fonts, with the font files as data URLs.
 * @param {string} families Only the font families in this string are embedded. */
export async function embedFonts(families) {
  await document.fonts.ready;
  const loaded = [...document.fonts].filter(({ status }) => status === "loaded").map(({ family }) =>
    stripQuotes(family)
  );
  const sameOriginSheets = [...document.styleSheets].filter(({ href }) => !href || href.startsWith(location.origin));
  const fontFaces = sameOriginSheets.flatMap((sheet) => [...sheet.cssRules]).filter((rule) =>
    rule instanceof CSSFontFaceRule
  );
  const rules = fontFaces.map(async ({ style, cssText, parentStyleSheet }) => {
    const [family, source] = [
      stripQuotes(style.getPropertyValue("font-family")),
      cssText.match(/url\("?([^")]+)/)?.[1],
    ];
    if (!source || !loaded.includes(family) || !families.includes(family)) return "";
    const file = await fetch(new URL(source, parentStyleSheet?.href ?? document.baseURI));
    return cssText.replace(source, await toDataUrl(await file.blob()));
  });
  return [...new Set(await Promise.all(rules))].join("");
}

/** @param {string} content @param {number} width @param {number} height */
export function wrapInSvg(content, width, height) {
  const size = `width="${width}" height="${height}" viewBox="0 0 ${width} ${height}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size}>${content}</svg>`;
}

/** Returns a 2-D context filled with the background colour. @param {number} width @param {number} height */
export function createCanvasContext(width, height) {
  const context = /** @type {CanvasRenderingContext2D} */ (make("canvas", { width, height }).getContext("2d"));
  Object.assign(context, { fillStyle: colourOf("paper") }).fillRect(0, 0, width, height);
  return context;
}

/** Returns a canvas of `width` pixels with the SVG drawn on it. @param {string} svg @param {number} width */
export async function rasteriseSvg(svg, width) {
  const image = new Image();
  image.src = await toDataUrl(new Blob([svg], { type: "image/svg+xml" })); // A blob: address would taint the canvas.
  await image.decode();
  const height = Math.round((image.height * width) / image.width);
  // WebKit loads an SVG's fonts and images only after the first draw, and fires no event for them.
  createCanvasContext(1, 1).drawImage(image, 0, 0, 1, 1);
  await new Promise((resolve) => setTimeout(resolve, WEBKIT_DELAY_MS));
  const context = createCanvasContext(width, height);
  context.drawImage(image, 0, 0, width, height);
  return context.canvas;
}

/** @param {HTMLCanvasElement} canvas @returns {Promise<Blob>} */
export function encodePng(canvas) {
  return new Promise((resolve) => canvas.toBlob((blob) => resolve(/** @type {Blob} */ (blob)), "image/png"));
}
