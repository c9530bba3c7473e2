import { make } from "../player/dom.js";
import { formatText } from "./language.js";

function closer(onclick) {
  return make("button", { className: "close", ariaLabel: formatText("home.close"), onclick }, "×");
}

/** A modal dialog, which leaves the page when it closes. */
export function showDialog(className, title, ...children) {
  const dialog = make("dialog", { className: `sheet ${className}`, ariaLabel: title }, make("h2", {}, title), ...children);
  dialog.append(closer(() => dialog.close()));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** A strip above the tabs. There is one at most. */
export function showBanner(className, ...children) {
  hideBanner();
  const banner = make("div", { className: `banner ${className}`, role: "status" }, ...children, closer(hideBanner));
  document.getElementById("navigation").before(banner);
  if (className) scrollTo({ top: banner.getBoundingClientRect().top + scrollY - 4, behavior: "smooth" });
  return banner;
}

export function hideBanner() {
  document.querySelector(".banner")?.remove();
}
