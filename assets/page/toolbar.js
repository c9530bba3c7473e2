// @ts-check
// The header's buttons, and the page's initialisation.
import data from "../../page-data";
import { make } from "../player/dom.js";
import { connectAddress } from "./address.js";
import { connectControls } from "./controls.js";
import { formatText, onLanguageChange } from "./language.js";
import { route } from "./server.js";
import { resetAllTabs } from "./storage.js";
import { addToolbarButtons } from "./toolbar-buttons.js";
import { showExportDialog } from "./export-dialog.js";

const SIGN_OUT_TIMEOUT_MS = 5000;

/** A class shares one login, so this ends only this browser's session. The next user finds no photo. */
async function signOut() {
  // The token is revoked first, so that the tabs reload to the login page. They reset even if the server is down.
  await fetch(route("../logout"), { redirect: "manual", signal: AbortSignal.timeout(SIGN_OUT_TIMEOUT_MS) })
    .catch(() => {});
  resetAllTabs();
}

/** @param {HTMLElement} element @param {{ value: number }} props */
export function mount(element, props) {
  const exportButton = make("button", { onclick: showExportDialog });
  const signOutButton = make("button", { className: "leave", onclick: signOut });
  addToolbarButtons(element);
  element.querySelector(".guide")?.after(exportButton);
  if (data.login) element.querySelector(".toolbar")?.append(signOutButton);
  onLanguageChange(() => {
    signOutButton.ariaLabel = signOutButton.title = formatText("home.sign_out");
    exportButton.textContent = formatText("home.title");
  });
  globalThis.dispatchEvent(new Event("explorer-mounted")); // See explorer/ui/head.py.
  connectControls(props);
  connectAddress();
}
