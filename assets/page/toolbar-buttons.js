// @ts-check
// The header's buttons that need no server: the guided path, presenter mode and the language switch.
import data from "../../page-data";
import { make } from "../player/dom.js";
import { askStop } from "./guide.js";
import { formatText, language, LANGUAGES, onLanguageChange, setLanguage } from "./language.js";
import { getVisibleStage } from "./stage.js";

/** @param {Element} element An element that contains an empty `.toolbar`. */
export function addToolbarButtons(element) {
  const getNextLanguage = () => LANGUAGES[(LANGUAGES.indexOf(language) + 1) % LANGUAGES.length];
  const guideButton = make("button", {
    className: "guide",
    hidden: !data.guidedPaths.flat().length,
    onclick: () => askStop(),
  });
  const languageButton = make("button", { onclick: () => setLanguage(getNextLanguage()) });
  const presentButton = make("button", {
    className: "present",
    onclick: () => {
      document.documentElement.classList.toggle("presenting");
      getVisibleStage()?.player.timeline.range.focus({ preventScroll: true }); // So that space plays.
    },
  });
  element.querySelector(".toolbar")?.append(guideButton, presentButton, languageButton);
  addEventListener("keydown", ({ key, defaultPrevented }) => {
    if (key === "Escape" && !defaultPrevented) document.documentElement.classList.remove("presenting");
  });
  onLanguageChange(() => {
    Object.assign(document.documentElement, { lang: language }).dataset.language = language;
    guideButton.textContent = formatText("guide.title");
    presentButton.ariaLabel = presentButton.title = formatText("player.present");
    Object.assign(languageButton, {
      textContent: formatText(`language.${getNextLanguage()}`),
      lang: getNextLanguage(),
      title: formatText("language.note"),
    });
  });
}
