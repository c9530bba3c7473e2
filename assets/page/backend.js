// @ts-check
// The three operations that the page delegates to the server. The static site maps this module to site/backend.js.
import { messages } from "../player/wire.js";
import { formatText } from "./language.js";
import { get, post } from "./server.js";

/** @import { Settings } from "../../page-data" */

/**
 * Yields the messages of a scene. Personal settings go in the request's body, which no proxy logs.
 * @param {string} view @param {Settings} settings @param {AbortSignal} signal @param {boolean} isPersonal
 */
export async function* streamScene(view, settings, signal, isPersonal) {
  const [path, json] = [`scenes/${view}`, JSON.stringify(settings)];
  const response = await (isPersonal ? post(path, json, signal) : get(path, { settings: json }, signal));
  if (response.ok) yield* messages(response.body);
  else yield { kind: "Failure", message: (await response.json()).error };
}

/** Resolves to the result of `read_link` in explorer/ui/links.py, or to an error. @param {string} fragment */
export function parseLink(fragment) {
  return post("links", JSON.stringify(fragment))
    .then((response) => response.json())
    .catch(() => ({ error: formatText("player.unreachable") }));
}

/**
 * Decodes an image file, and scales it to the working size.
 * @param {Blob} file @param {string} model The model that generated it, if any.
 * @returns {Promise<{ name: string, png: string } | { error: string }>}
 */
export async function decodeImage(file, model) {
  try {
    return await (await post(model.startsWith("faces") ? "pictures?face" : "pictures", file)).json();
  } catch {
    return { error: formatText("picker.not_sent") };
  }
}
