// @ts-check
// Exports the scene of a player. Each function resolves to a Blob.
import data from "../../page-data";
import { createCanvasContext, encodePng, toDataUrl } from "./embedding.js";
import { post } from "./server.js";
import { Snapshots } from "./snapshots.js";

/** @import { Player } from "../player/player.js" */
/** @import { Pane } from "./snapshots.js" */

const WIDTH = 1600;
const FILMSTRIP_FRAMES = 6;
const ANIMATION = { frames: 40, pixels: 60e6 }; // As in explorer/images/animation.py.

/** Returns up to `maxCount` evenly spaced items, with both ends. @template T @param {T[]} items @param {number} maxCount */
function selectEvenly(items, maxCount) {
  const count = Math.min(Math.floor(maxCount), items.length);
  return Array.from({ length: count }, (_, i) => items[Math.round((i * (items.length - 1)) / Math.max(count - 1, 1))]);
}

/** Calls `callback` with an open Snapshots object and the snapshot of the current position, then closes it.
 * @param {Player} player @param {Pane | undefined} pane @param {(snapshots: Snapshots, now: string) => Promise<Blob>} callback */
async function withSnapshots(player, pane, callback) {
  const snapshots = new Snapshots(player, pane);
  try {
    await snapshots.open();
    return await callback(snapshots, await snapshots.take());
  } finally {
    snapshots.close();
  }
}

/** Returns up to `maxCount` snapshots along the timeline, and restores its position.
 * @param {Player} player @param {Snapshots} snapshots @param {number} maxCount */
async function captureTimeline(player, snapshots, maxCount) {
  const { wanted, reached, spec: { step } } = player.timeline;
  const positions = Array.from({ length: Math.floor(reached / step) + 1 }, (_, i) => i * step);
  const captured = [];
  try {
    for (const position of selectEvenly(positions, maxCount)) {
      player.seek(position);
      captured.push(await snapshots.take());
    }
  } finally {
    player.seek(wanted);
  }
  return captured;
}

/** @param {Promise<Response>} request */
async function readBlob(request) {
  const response = await request;
  if (!response.ok) throw new Error((await response.json()).error);
  return response.blob();
}

/** @param {Player} player @param {Pane} [pane] */
export function exportFrame(player, pane) {
  return withSnapshots(
    player,
    pane,
    async (snapshots, current) => encodePng(await snapshots.draw(current, Math.max(WIDTH, 2 * snapshots.size.width))),
  );
}

/** @param {Player} player @param {Pane} [pane] */
export function exportFilmstrip(player, pane) {
  return withSnapshots(player, pane, async (snapshots) => {
    const captured = await captureTimeline(player, snapshots, FILMSTRIP_FRAMES);
    const isWide = !pane || snapshots.size.width > 1.5 * snapshots.size.height; // Then it takes two rows.
    const [columns, width] = isWide ? [Math.ceil(captured.length / 2), WIDTH] : [captured.length, WIDTH / 2];
    const frames = await Promise.all(captured.map((snapshot) => snapshots.draw(snapshot, width)));
    const [{ height }] = frames;
    const grid = createCanvasContext(columns * width, Math.ceil(frames.length / columns) * height);
    frames.forEach((image, i) => grid.drawImage(image, (i % columns) * width, Math.floor(i / columns) * height));
    return encodePng(grid.canvas);
  });
}

/** Posts the frames as length-prefixed PNGs, which the server encodes as one animation.
 * @param {Player} player @param {Pane | undefined} pane @param {"png" | "gif"} format
 * @param {(share: number) => void} onProgress */
export function exportAnimation(player, pane, format, onProgress) {
  return withSnapshots(player, pane, async (snapshots) => {
    const getHeight = () => Math.ceil((WIDTH * snapshots.size.height) / snapshots.size.width);
    const getMaxCount = () => Math.min(ANIMATION.frames, ANIMATION.pixels / (WIDTH * getHeight()));
    const selected = selectEvenly(await captureTimeline(player, snapshots, getMaxCount()), getMaxCount()); // The stage may have grown on the way.
    /** @type {Blob[]} */
    const encodedFrames = [];
    for (const snapshot of selected) {
      onProgress(encodedFrames.length / selected.length);
      const file = await encodePng(await snapshots.draw(snapshot, WIDTH));
      encodedFrames.push(new Blob([Uint32Array.of(file.size), file]));
    }
    let frames = encodedFrames;
    while (new Blob(frames).size > data.maxFileBytes) frames = selectEvenly(encodedFrames, frames.length - 1);
    return readBlob(post(`animations/${format}/${frames.length}`, new Blob(frames)));
  });
}

/** Returns the HTML from explorer/export/html_file.py with the recorded scene appended.
 * @param {Player} player @param {string} title */
export async function exportOfflinePage(player, title) {
  const details = { title, plots: player.panes.some((pane) => pane.replay), position: player.timeline.position };
  const compressed = new Response(new Blob(player.recording).stream().pipeThrough(new CompressionStream("gzip")));
  const [page, scene] = await Promise.all([
    readBlob(post("offline", JSON.stringify(details))),
    compressed.blob().then(toDataUrl),
  ]);
  return new Blob([page, `<script id="scene" type="text/plain">`, scene, "</script>"], { type: "text/html" });
}
