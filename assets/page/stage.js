// @ts-check
// A view's stage: it requests the scene of the active settings from the server, and plays it.
import data from "../../page-data";
import { make } from "../player/dom.js";
import { Player, STILL } from "../player/player.js";
import { streamScene } from "./backend.js";
import { encodePng } from "./embedding.js";
import { getTextSection, language } from "./language.js";
import { setSceneConstants } from "./model-controls.js";
import { plotly } from "./server.js";
import {
  editSettings,
  getActiveSettings,
  getSceneKey,
  getSettings,
  getValue,
  isWaitingForStart,
  openView,
  selectImage,
  setPosition,
  state,
  stoppedRuns,
  subscribe,
} from "./state.js";
import { findUpload, resendUpload, sendImage, storeUpload } from "./upload.js";
import { offerStage, revealStage } from "./viewport.js";

/** @import { Settings } from "../../page-data" */
/** @typedef {{ last: number, step: number, shares: number[], shared?: boolean, follows?: boolean, plays?: boolean }} Timeline */

/** @typedef {{ message: string, cause?: string, control?: string }} Failure */

const DEBOUNCE_MS = 120; // A dragged slider or a half-typed number should not start a job.
const texts = getTextSection("player");
/** @type {Map<string, Stage>} */
const stages = new Map();
let isFirstScene = true;

/** Returns the timestep at a position of a shared timeline. @param {Timeline} timeline @param {number} position */
function getTimeAt({ last, shares }, position) {
  return Math.round(data.T * (shares[Math.min(position, last)] ?? Math.min(position / last, 1)));
}

/** Returns the position of a shared timeline that is closest to t. @param {Timeline} timeline @param {number} t */
function findPosition({ last, step, shares }, t) {
  const distances = shares.map((fraction) => Math.abs(fraction - t / data.T));
  return shares.length ? distances.indexOf(Math.min(...distances)) : Math.round((t / data.T) * last / step) * step;
}

/** Returns whether `settings` contain an upload or a drawing. @param {string} view @param {Settings} settings */
function isPersonal(view, settings) {
  const declared = data.views[view].settings;
  const drawn = Object.entries(settings).some(([name, value]) =>
    declared[name].drawn && value !== declared[name].default
  );
  return drawn || ("picture" in settings && !data.examples.includes(String(settings.picture)));
}

class Stage {
  #abort = new AbortController();
  /** The parameters of the latest request. */
  #request = { sceneKey: "", language, isWaiting: false };
  /** The number of its messages that the player has received. */
  #received = 0;
  #complete = false;
  #loading = Promise.resolve();
  #shown = false;
  #renderedSettings = "";
  /** The position that the user selected. @type {number | undefined} */
  #position;
  /** Whether a link or a preset set that position, which then overrides the shared t. */
  #hasRequestedPosition = false;
  #errorElement = make("p", { className: "complaint", role: "alert" });

  /** @param {string} name @param {HTMLElement} element @param {boolean} isReadOnly Whether its panes take no input. */
  constructor(name, element, isReadOnly) {
    this.name = name;
    this.player = new Player(element, {
      words: texts,
      plotly,
      onScene: () => this.#restorePosition(),
      onSeek: (/** @type {number} */ position) => this.#moveTo(position),
      onStart: (/** @type {number | undefined} */ position) => this.start(position),
      onStop: () => this.#stop(),
      onSend: (/** @type {HTMLCanvasElement} */ canvas) => this.#sendSample(canvas),
      setting: (/** @type {string} */ key) => getSettings(name)[key],
      onEdit: (/** @type {Settings} */ changes, at = "", view = "") => {
        if (view) return this.#openDetailView(view, changes);
        const position = this.#position;
        editSettings(name, at ? { ...changes, [at]: this.player.timeline.position } : changes);
        this.#position = position;
      },
      ...(isReadOnly && { onSend: undefined, onEdit: undefined }),
    });
    subscribe(() => this.#syncWithState());
    this.#syncWithState();
  }

  /** @returns {Timeline} */
  get #timeline() {
    return this.player.timeline.spec;
  }

  get #busy() {
    return this.player.element.ariaBusy === "true";
  }

  /** Opens another view with this one's shared settings, overrides included. @param {string} view @param {Settings} changes */
  #openDetailView(view, changes) {
    const shared = Object.entries(getSettings(this.name)).filter(([name]) => data.views[view].settings[name]?.follows);
    openView(view, { ...Object.fromEntries(shared), t: getValue(this.name, "t"), ...changes });
  }

  /** Resumes the run, or replays a complete one. @param {number} [position] */
  start(position) {
    delete stoppedRuns[this.name];
    if (this.#complete && !this.#request.isWaiting) [this.#complete, this.#received] = [false, 0];
    openView(this.name, {}, position, false);
  }

  #syncWithState() {
    const [shown, arriving] = [state.view === this.name, state.view === this.name && !this.#shown];
    if (!shown && this.#shown) this.#stop();
    if (!(this.#shown = shown)) return;
    const [previous, { isSeekPending }] = [this.#request, state];
    const request = { sceneKey: getSceneKey(this.name), language, isWaiting: isWaitingForStart(this.name) };
    const button = data.components[`${this.name}/start`]?.[language].value;
    const changed = request.sceneKey !== previous.sceneKey || (previous.isWaiting && !request.isWaiting);
    const [languageChanged, stopped] = [language !== previous.language, !this.#complete && !this.#busy];
    // A run that has a button waits for it to be pressed again.
    const resumed = stopped && (isSeekPending || (arriving && !button));
    if (isSeekPending) {
      [this.#position, state.isSeekPending, this.#hasRequestedPosition] = [state.position, false, true];
    } else if (changed && this.#timeline.follows) this.#position = undefined;
    if (changed) this.#received = 0;
    const restarts = arriving && !isSeekPending && !button;
    if (restarts || stoppedRuns[this.name]?.sceneKey !== request.sceneKey) delete stoppedRuns[this.name];
    if (changed || resumed || languageChanged) {
      this.#request = request;
      this.#loading = this.#load(
        changed && !isSeekPending && !arriving ? DEBOUNCE_MS : 0,
        languageChanged,
        stopped && !changed && !resumed,
      );
    }
    this.player.timeline.startButton.textContent = button ?? "";
    if ((isSeekPending || arriving) && !this.player.timeline.stale) this.#restorePosition();
    else if (state.position !== this.#position) setPosition(this.#position);
    if (isSeekPending || arriving) revealStage(this.player.element);
    else if (changed) offerStage(this.player.element);
    if (isSeekPending) this.player.timeline.range.focus({ preventScroll: true }); // For the space and arrow keys.
    const settings = JSON.stringify(getActiveSettings(this.name));
    if (settings !== this.#renderedSettings && this.player.scene) this.player.draw(); // A local setting may select panes.
    this.#renderedSettings = settings;
  }

  /** Seeks to the requested position, the shared t or the scene's default. */
  #restorePosition() {
    const [timeline, hasRequestedPosition, t] = [
      this.#timeline,
      this.#hasRequestedPosition,
      Number(getValue(this.name, "t")),
    ];
    this.#hasRequestedPosition = false;
    if (timeline.shared && this.#position !== undefined && hasRequestedPosition) this.#moveTo(this.#position, false);
    else if (timeline.shared && (this.#position === undefined || getTimeAt(timeline, this.#position) !== t)) {
      this.#position = findPosition(timeline, t);
    }
    this.player.seek(this.#position ?? this.player.timeline.opening);
    if (isFirstScene && timeline.plays && this.#position === undefined && !STILL.matches) {
      this.player.timeline.play(true);
    }
    isFirstScene = false;
    setPosition(this.#position);
  }

  /** @param {number} position */
  #moveTo(position, isEdit = true) {
    this.#position = position;
    setPosition(position, this.#timeline.shared ? getTimeAt(this.#timeline, position) : undefined, isEdit);
  }

  #stop() {
    this.player.timeline.pause();
    if (!this.#busy) return;
    const { stale, reached } = this.player.timeline;
    if (!stale) stoppedRuns[this.name] = { sceneKey: this.#request.sceneKey, position: reached };
    this.#abort.abort();
    this.player.element.classList.remove("receiving");
    this.player.setStreaming(false);
  }

  /** Resolves once a run that has ended has all its frames. */
  get filled() {
    return this.#complete ? this.#loading : undefined;
  }

  /** Selects a pane's final frame as the image. @param {HTMLCanvasElement} canvas */
  async #sendSample(canvas) {
    this.player.seek(Infinity);
    const [model] = /** @type {{ models: string[] }} */ (this.player.scene ?? { models: [""] }).models;
    const response = await sendImage(await encodePng(canvas), model);
    if ("error" in response) return this.player.warn(response.error);
    storeUpload("sample", response);
    selectImage(response.name, "forward");
  }

  /**
   * A scene depends only on its request. To resume a run or change its language, the request is repeated, and the
   * received frames stay visible until the response has passed them.
   * @param {number} delay @param {boolean} languageChanged @param {boolean} replayOnly
   */
  async #load(delay, languageChanged, replayOnly) {
    this.#abort.abort();
    const { signal } = this.#abort = new AbortController();
    this.#complete = false;
    this.#errorElement.remove();
    this.player.element.classList.add("receiving"); // Also while frames fill in, after the run's end.
    this.player.setStreaming(true, this.#received > 0);
    if (delay) await new Promise((resolve) => setTimeout(resolve, delay));
    let failure;
    try {
      failure = await this.#receive(signal, languageChanged, replayOnly);
      if (failure?.cause === "picture_gone" && await resendUpload(String(getValue(this.name, "picture")))) {
        failure = await this.#receive(signal, languageChanged, replayOnly);
      }
    } catch (error) {
      if (!signal.aborted) console.error(error);
      failure = { message: texts.unreachable };
    }
    if (signal.aborted) return;
    if (failure) this.#showFailure(failure);
    this.#complete &&= !failure;
    this.player.element.classList.remove("receiving");
    this.#abort.abort();
    this.player.setStreaming(false);
  }

  /**
   * Passes the scene's messages to the player, and resolves to a failure if there is one.
   * @param {AbortSignal} signal @param {boolean} languageChanged @param {boolean} replayOnly
   * @returns {Promise<Failure | undefined>}
   */
  async #receive(signal, languageChanged, replayOnly) {
    const settings = getActiveSettings(this.name);
    if (settings.picture) settings.picture = findUpload(String(settings.picture))?.name ?? settings.picture;
    if (this.#request.isWaiting) settings.run = false;
    const receivedCount = this.#received;
    /** @type {unknown[]} */
    const replayed = [];
    for await (const message of streamScene(this.name, settings, signal, isPersonal(this.name, settings))) {
      await this.player.ready;
      if (signal.aborted || message.kind === "Failure") return message;
      if (message.kind === "End") this.#complete = true;
      if (message.kind === "Scene") setSceneConstants(this.name, message.constants);
      if (message.kind === "Waiting" || replayed.length === receivedCount) {
        this.player.receive(message);
        this.#received += Number(message.kind !== "Waiting");
      } else if (replayed.push(message) === receivedCount) {
        if (languageChanged) replayed.forEach((item) => this.player.receive(item));
        if (replayOnly) return;
      }
      // After a reload or Back, a stopped run is restored up to its last frame and no further.
      const { stale, reached, spec } = this.player.timeline;
      const stopPosition = stoppedRuns[this.name]?.position;
      if (replayed.length === receivedCount && !stale && reached >= stopPosition && stopPosition < spec.last) return;
    }
  }

  /** Shows the message below its control if that is visible, and else above the stage. @param {Failure} failure */
  #showFailure({ message, control }) {
    const controlElement = [this.name, ""].map((view) => document.getElementById(`control-${view}-${control}`)).find(
      Boolean,
    );
    this.#errorElement.textContent = message;
    if (!controlElement?.offsetWidth) return this.player.warn(message);
    controlElement.append(this.#errorElement);
    this.#errorElement.scrollIntoView({ block: "nearest" });
  }
}

/** @param {HTMLElement} element */
export function mount(element) {
  createStage(element, false);
}

/** @param {Element} element An element that contains an empty `.player`. @param {boolean} isReadOnly */
export function createStage(element, isReadOnly) {
  const player = /** @type {HTMLElement} */ (element.querySelector(".player"));
  const name = String(player.dataset.view);
  stages.set(name, new Stage(name, player, isReadOnly));
}

export function getVisibleStage() {
  return stages.get(state.view);
}

export function startVisible() {
  getVisibleStage()?.start();
}
