// @ts-check
// Replaces page/backend.js through the import map. It only downloads the site's own files.
import { formatText } from "../page/language.js";
import { getImageUrl } from "../page/picker.js";
import { messages } from "../player/wire.js";
import { selectLanguage } from "./multilingual.js";
import { createImageConstants } from "./photo.js";
import { findClosestScene } from "./scenes.js";

export { parseLink } from "./links.js";
export { decodeImage } from "./photo.js";

/** @import { Settings } from "../../page-data" */

/** Returns the concatenation of `files` as a stream. @param {string[]} files @param {AbortSignal} signal */
function downloadFiles(files, signal) {
  const { readable, writable } = new TransformStream();
  (async () => {
    for (const file of files) {
      const response = await fetch(file, { signal });
      if (!response.ok) throw new Error(`${file}: HTTP status ${response.status}`);
      await response.body?.pipeTo(writable, { preventClose: true, preventAbort: true });
    }
    await writable.close();
  })().catch((error) => writable.abort(error));
  return readable;
}

/** @param {string} view @param {Settings} settings @param {AbortSignal} signal */
export async function* streamScene(view, settings, signal) {
  const { files, isTemplate } = findClosestScene(view, settings);
  try {
    for await (const message of messages(downloadFiles(files, signal))) {
      if (isTemplate && message.kind === "Scene") {
        const url = getImageUrl(String(settings.picture));
        Object.assign(message.constants, await createImageConstants(url, message.constants.eps));
      }
      yield selectLanguage(message);
    }
  } catch (error) {
    if (!signal.aborted) console.error(error);
    yield { kind: "Failure", message: formatText("site.download_failed") };
  }
}
