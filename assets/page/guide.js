// @ts-check
// Quizzes and guided paths. A question hides the stage until it is answered. See explorer/views/quizzes.py.
import data from "../../page-data";
import { make } from "../player/dom.js";
import { hideBanner, showBanner, showDialog } from "./dialog.js";
import { formatText, onLanguageChange } from "./language.js";
import { applyPreset, getSceneKey, getSettings, notifyListeners, state, subscribe } from "./state.js";

/**
 * @typedef {object} Explanation
 * @property {string} name The quiz.
 * @property {number} [stop]
 * @property {boolean} [isCorrect] It is undefined after a link or a reload.
 * @property {string} sceneKey The scene that the explanation describes.
 * @property {boolean} [isCurrent] Whether that scene was visible when the banner was rendered.
 * @property {HTMLElement} [banner]
 */

const { guidedPaths, quizzes } = data;
const stops = guidedPaths.flatMap((names, pathIndex) =>
  names.map((name, index) => ({ name, pathIndex, number: index + 1, count: names.length }))
);
/** The 1-based stop at which the guided path resumes. */
let resumeStop = 1;
/** @type {Explanation | undefined} */
let explanation;

/** @param {string} name */
function getOptions(name) {
  const isClaim = quizzes[name].answer === null;
  if (isClaim) return [formatText("guide.false"), formatText("guide.true")];
  return [0, 1, 2].map((index) => formatText(`quiz.${name}.option${index}`));
}

/** @param {string} key @param {() => void} onclick */
function createButton(key, onclick) {
  return make("button", { className: key, onclick }, formatText(`guide.${key}`));
}

/** Renders the verdict, or an offer to restore the quiz's settings if they have changed. @param {Explanation} current */
function renderExplanation(current) {
  const { name, stop, isCorrect, isCurrent } = current;
  const answer = getOptions(name)[quizzes[name].answer ?? 0];
  const verdict = formatText(`guide.${isCorrect === undefined ? "answer" : isCorrect ? "right" : "wrong"}`, { answer });
  const paragraph = isCurrent
    ? make("p", {}, make("b", {}, verdict), ` ${formatText(`quiz.${name}.why`)}`)
    : make("p", {}, formatText("guide.changed"));
  const buttons = isCurrent ? [] : [createButton("restore", () => openQuizView(name, stop, isCorrect))];
  if (stop) {
    const { pathIndex, number, count } = stops[stop - 1];
    if (number === count && isCurrent) paragraph.append(" ", make("b", {}, formatText(`guide.end${pathIndex}`)));
    const key = number < count ? "next" : stop < stops.length ? "deeper" : "again";
    buttons.push(createButton(key, () => askStop(stop % stops.length + 1)));
  }
  const banner = showBanner(!isCurrent ? "" : isCorrect === false ? "wrong" : "right", paragraph, ...buttons);
  banner.querySelector(".close").addEventListener("click", () => (showStop(undefined), notifyListeners()));
  current.banner = banner;
}

/** @param {string} name @param {number} [stop] @param {boolean} [isCorrect] */
function showExplanation(name, stop, isCorrect) {
  const { view, settings } = quizzes[name];
  explanation = { name, stop, isCorrect, sceneKey: getSceneKey(view, { ...getSettings(view), ...settings }) };
  updateExplanation();
}

function updateExplanation() {
  if (!explanation || explanation.banner?.isConnected === false) return;
  if (quizzes[explanation.name].view !== state.view) {
    [explanation, state.stop] = [undefined, undefined];
    return hideBanner();
  }
  const isCurrent = explanation.sceneKey === getSceneKey(state.view);
  if (isCurrent !== explanation.isCurrent) renderExplanation(Object.assign(explanation, { isCurrent }));
}

/** @param {string} name @param {number} [stop] @param {boolean} [isCorrect] */
function openQuizView(name, stop, isCorrect) {
  const { view, settings, position } = quizzes[name];
  [explanation, state.stop] = [undefined, stop];
  applyPreset(view, settings, position);
  showExplanation(name, stop, isCorrect);
}

/** @param {string} name @param {string} title @param {number} [stop] */
function askQuestion(name, title, stop) {
  const { answer } = quizzes[name];
  const options = getOptions(name).map((option, index) => {
    const onclick = () => (dialog.close(), openQuizView(name, stop, index === (answer ?? 0)));
    return make("button", { className: "option", onclick }, option);
  });
  const question = answer === null ? `“${formatText(`quiz.${name}.claim`)}”` : formatText(`quiz.${name}.question`);
  hideBanner();
  showStop(undefined);
  const dialog = showDialog("quiz", title, make("p", {}, question), ...(answer === null ? options.reverse() : options));
  dialog.addEventListener("close", () => notifyListeners());
  return dialog;
}

/** Asks the question of a guided path's stop. @param {number} stop */
export function askStop(stop = resumeStop) {
  resumeStop = stop;
  const { name, pathIndex, number, count } = stops[stop - 1];
  const title = formatText("guide.stop", { path: formatText(`guide.path${pathIndex}`), stop: number, stops: count });
  const dialog = askQuestion(name, title, stop);
  const [key, target] = stop > 1 ? ["back", stop - 1] : ["skip", guidedPaths[0].length + 1];
  // A static site may lack one of the paths.
  if (target !== stop && stops[target - 1]) dialog.append(createButton(key, () => (dialog.close(), askStop(target))));
}

/** Shows the explanation of a stop that has been answered. @param {number | undefined} stop */
export function showStop(stop) {
  [explanation, state.stop] = [undefined, stop];
  if (stop) showExplanation(stops[(resumeStop = stop) - 1].name, stop);
}

onLanguageChange(() => explanation?.banner?.isConnected && renderExplanation(explanation));
subscribe(updateExplanation);
addEventListener("click", ({ target }) => {
  const name = target instanceof Element && target.closest("button")?.dataset.quiz;
  if (name) askQuestion(name, formatText("guide.judge"));
});
