// @ts-check
// Wraps Web Storage. Access throws in some iframes, and nothing is then persisted.

/** @typedef {"localStorage" | "sessionStorage"} StorageArea sessionStorage is private to a browser tab. */

/** @param {StorageArea} area @param {string} key */
export function readStorage(area, key) {
  try {
    return window[area].getItem(`ddpm-explorer-${key}`);
  } catch {
    return null;
  }
}

/** @param {StorageArea} area @param {string} key @param {string} value */
export function writeStorage(area, key, value) {
  try {
    window[area].setItem(`ddpm-explorer-${key}`, value);
  } catch {
    // Persistence is optional.
  }
}

// All tabs share the id of the last sign-out. A tab whose copy differs holds an earlier user's data.
const getSignOutId = () => readStorage("localStorage", "sign-out-id") ?? "";
const initialSignOutId = getSignOutId();

function clearUserData() {
  for (const key of ["upload", "settings"]) writeStorage("sessionStorage", key, "null");
}

/** Loads the app's root URL, which drops the images in memory and any drawing in the fragment. */
function resetTab() {
  clearUserData();
  addEventListener("pagehide", clearUserData); // Runs after the listener that saves the settings.
  location.replace(location.pathname + location.search);
}

/** Removes the upload and the settings from every tab of this browser. */
export function resetAllTabs() {
  writeStorage("localStorage", "sign-out-id", String(Math.random()));
  addEventListener("pageshow", resetTab); // For the back/forward cache, even without localStorage.
  resetTab();
}

// A tab may be open during the sign-out (storage), in the back/forward cache (pageshow), or unloaded.
for (const type of ["storage", "pageshow"]) {
  addEventListener(type, () => getSignOutId() !== initialSignOutId && resetTab());
}
if ((readStorage("sessionStorage", "sign-out-id") ?? "") !== initialSignOutId) clearUserData();
writeStorage("sessionStorage", "sign-out-id", initialSignOutId);
