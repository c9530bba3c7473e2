// @ts-check
// On a narrow screen the controls are below the stage. This keeps a result or an error from appearing off screen.
import { make } from "../player/dom.js";
import { formatText } from "./language.js";

/** @type {HTMLElement | undefined} */
let target;
const button = make("button", { className: "show-result", hidden: true, onclick: () => target && revealStage(target) });

/** @param {HTMLElement} stage */
function isScrolledPast(stage) {
  const { top, height } = stage.getBoundingClientRect();
  return top < -Math.min(height, innerHeight) / 3;
}

/** Scrolls back to the stage if its first panes are above the viewport. @param {HTMLElement} stage */
export function revealStage(stage) {
  button.hidden = true;
  if (isScrolledPast(stage)) stage.parentElement?.scrollIntoView({ behavior: "smooth" });
}

/** Shows a button that scrolls to the stage. Scrolling at once would interrupt a series of edits. @param {HTMLElement} stage */
export function offerStage(stage) {
  target = stage;
  document.body.append(Object.assign(button, { textContent: formatText("player.show_result") }));
  button.hidden = !isScrolledPast(stage);
}

addEventListener("scroll", () => (button.hidden ||= !target || !isScrolledPast(target)), { passive: true });
