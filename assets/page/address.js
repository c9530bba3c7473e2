// @ts-check
// Synchronises the state with the URL's fragment and the history. See explorer/ui/links.py.
import data from "../../page-data";
import { make } from "../player/dom.js";
import { parseLink } from "./backend.js";
import { hideBanner, showBanner } from "./dialog.js";
import { showStop } from "./guide.js";
import {
  applyLink,
  getOverriddenNames,
  getSettings,
  isApplicable,
  isWaitingForStart,
  openView,
  state,
  storedState,
  subscribe,
} from "./state.js";

/** @import { Settings } from "../../page-data" */
/** @typedef {{ overridden: string[] }} EntryState The `history.state` of an entry that this page wrote. */

const THROTTLE_MS = 350; // Safari refuses more than 100 history changes in 30 s.
/** @type {{ url: string, entry: EntryState } | undefined} */
let pendingWrite;
let throttleTimer = 0;
/** The id of the link request in flight, or 0. */
let requestId = 0;

/** Returns the URL of the visible view. It never names an upload. */
export function buildLink() {
  const { view, position } = state;
  const stop = data.guidedPaths.flat()[Number(state.stop) - 1];
  const settings = getSettings(view);
  const included = Object.entries(settings).filter(([name, value]) => {
    const isUpload = name === "picture" && !data.examples.includes(String(value));
    return !data.views[view].settings[name].private || (isApplicable(view, name, settings) && !isUpload);
  });
  const run = isWaitingForStart(view) ? false : undefined;
  const entries = [["v", data.linkVersion], ["view", view], ...included, ...Object.entries({ run, position, stop })];
  const parameters = entries
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => [String(name), typeof value === "string" ? value : JSON.stringify(value)]);
  const fragment = String(new URLSearchParams(parameters)).replace(/%2C|%3B/g, decodeURIComponent);
  return new URL(`#${fragment}`, location.href).href;
}

function flushPendingWrite() {
  clearTimeout(throttleTimer);
  throttleTimer = pendingWrite ? setTimeout(flushPendingWrite, THROTTLE_MS) : 0;
  if (pendingWrite) history.replaceState(pendingWrite.entry, "", pendingWrite.url);
  pendingWrite = undefined;
}

/** @param {boolean} isNavigation */
function writeAddress(isNavigation) {
  if (requestId || !state.view) return;
  const [url, entry] = [buildLink(), { overridden: getOverriddenNames(state.view) }];
  if (isNavigation && url !== (pendingWrite?.url ?? location.href)) {
    flushPendingWrite();
    history.pushState(entry, "", url);
  } else {
    const isCurrent = url === location.href && JSON.stringify(entry) === JSON.stringify(history.state);
    pendingWrite = isCurrent ? undefined : { url, entry };
    if (!throttleTimer) flushPendingWrite();
  }
}

/**
 * Removes the image and the drawings that were the user's own in a history entry, so that the latest ones remain.
 * @param {string} view @param {Settings} settings @param {EntryState} entry
 */
function omitUserContent(view, settings, { overridden }) {
  return Object.fromEntries(
    Object.entries(settings).filter(([name]) => {
      const declaration = data.views[view].settings[name];
      return !(declaration.drawn || declaration.private) || overridden.includes(name);
    }),
  );
}

async function readAddress() {
  const [id, fragment] = [requestId = performance.now(), location.hash.slice(1)];
  const entry = history.state?.overridden ? history.state : undefined;
  pendingWrite = undefined;
  const result = fragment.includes("=") && await parseLink(fragment);
  if (id !== requestId) return;
  requestId = 0;
  const { view, settings, position, stop, problems = [], error } = result || {};
  hideBanner();
  state.stop = stop;
  if (view) applyLink(view, entry ? omitUserContent(view, settings, entry) : settings, position, !entry);
  else openView(state.view || Object.keys(data.views)[0], { run: false }, state.position, false);
  showStop(stop);
  if (error || problems.length) showBanner("wrong", make("p", {}, error ?? problems.join(" ")));
}

export function connectAddress() {
  subscribe(writeAddress);
  addEventListener("popstate", readAddress);
  const [navigation] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  if (navigation?.type !== "reload" || !history.state?.overridden || !storedState?.view) return void readAddress();
  // The stored state is complete, whereas the address lacks uploads and may be up to THROTTLE_MS old.
  const { view, position, stop } = storedState;
  state.stop = stop;
  openView(view, { run: !isWaitingForStart(view) }, position, false);
  showStop(stop);
}
