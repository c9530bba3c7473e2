// Draws any scene (explorer/scene). It knows no view, no formula and no server.
import { DiagramPane } from "./diagram.js";
import { make, release } from "./dom.js";
import { addEnlarger } from "./enlarge.js";
import "./explain.js";
import "./focus.js";
import { ImagePane } from "./image.js";
import { PlanePane } from "./plane.js";
import { PlotPane } from "./plot.js";
import { ChoicePane, TextPane } from "./text.js";
import { Timeline } from "./timeline.js";
import { Tracks } from "./tracks.js";

const PANES = { Diagram: DiagramPane, Image: ImagePane, Plane: PlanePane, Plot: PlotPane, Text: TextPane, Choice: ChoicePane };
const [DRAWING_SHARE, LONGEST_REST_MS] = [0.06, 250]; // While frames stream in.
const ARROWS_TAKEN_BY = "input, textarea, select, [role=application], dialog";
const SPACE_TAKEN_BY = `${ARROWS_TAKEN_BY}, button:not([role=tab][aria-selected=true]), summary, a`;
export const STILL = matchMedia("(prefers-reduced-motion: reduce)");
const OUTLIVES_SCENES = ".timeline, .brush";

export class Player {
  /** The scene on the stage, and the bytes of its messages so far. */
  scene = null;
  recording = [];
  #stage = make("div", { className: "stage" });
  #alert = make("div", { className: "alert", role: "alert", hidden: true });
  #status = make("div", { className: "status", role: "status", hidden: true });
  #panes = new Map();
  #tracks = new Tracks({});
  #incoming = null;
  #streaming = false;
  #frameRequest = 0;
  #restUntil = 0;
  #released = null;

  /** `host` has the texts (`words`), a loader (`plotly`), and onScene, onSeek, onStart, onStop and, if panes may be edited, onEdit and setting. */
  constructor(element, host) {
    this.element = element;
    this.host = host;
    this.timeline = new Timeline(host.words, { ...host, onMove: () => this.draw() });
    element.append(this.#status, this.#alert, this.#stage);
    addEventListener("keydown", (event) => this.#onKey(event));
    this.#stage.onpointerdown = ({ button, target }) => {
      if (!button && !target.closest(OUTLIVES_SCENES)) this.#released = release();
    };
    new MutationObserver(() => this.#panes.forEach((pane) => pane.retheme?.())).observe(document.body, {
      attributeFilter: ["class"],
    });
  }

  get visible() {
    return this.element.offsetWidth > 0;
  }

  /** Await this before `receive`. A click is lost if its pane is replaced between press and release. */
  get ready() {
    return this.#incoming && this.#released;
  }

  /** The old scene stays until the new one has a frame to show, and after a failure. */
  receive(message) {
    this.#status.hidden = message.kind !== "Waiting";
    if (message.kind === "Waiting") {
      const estimate = message.seconds > 0 ? ` ${this.host.words.estimate}`.replace("{seconds}", message.seconds) : "";
      return void (this.#status.textContent = message.message + estimate);
    }
    if (message.kind === "End") return this.setStreaming(false); // Frames that it left out may follow.
    if (message.kind === "Scene") return void (this.#incoming = message);
    const scene = this.#incoming;
    if (scene) [this.#tracks, this.recording] = [new Tracks(scene.constants), [...scene.bytes]];
    this.recording.push(...message.bytes);
    this.#tracks.append(message);
    this.timeline.setProgress(this.#tracks.reached, this.#streaming);
    if (scene) this.#install(scene);
    else if (!(this.timeline.spec.plays && STILL.matches)) this.#drawSoon();
  }

  /** The server may share this computer. Where drawing is slow, it must leave the network its cores. */
  #drawSoon() {
    const drawAndTime = () => {
      const start = performance.now();
      this.draw();
      setTimeout(() => {
        const cost = performance.now() - start; // With layout and paint, which come before this.
        this.#restUntil = start + Math.min(cost / DRAWING_SHARE, LONGEST_REST_MS);
      });
    };
    this.#frameRequest ||= setTimeout(() => requestAnimationFrame(drawAndTime), this.#restUntil - performance.now());
  }

  /** With `keep`, the frames on the stage hold, and more will follow them. */
  setStreaming(streaming, keep = false) {
    this.#streaming = streaming;
    if (streaming && !keep) this.#incoming = null;
    this.#status.hidden = true;
    this.element.ariaBusy = streaming;
    if (streaming && !keep) this.#setStale(true);
    const cutShort = !streaming && this.#tracks.reached < this.timeline.spec.last;
    this.timeline.setProgress(cutShort ? this.#tracks.whole : this.#tracks.reached, streaming);
    if (streaming) this.#alert.hidden = true;
    else this.draw();
  }

  warn(message) {
    Object.assign(this.#alert, { textContent: message, hidden: false }).scrollIntoView({ block: "nearest" });
  }

  get panes() {
    return [...this.#panes.values()];
  }

  /** A track's value where the timeline stands. */
  read(name) {
    return this.#tracks.at(name, this.timeline.position);
  }

  seek(position) {
    this.timeline.wanted = position;
    this.draw();
  }

  draw() {
    clearTimeout(this.#frameRequest);
    this.#frameRequest = 0;
    const [tracks, position] = [this.#tracks, this.timeline.position];
    const read = (name) => tracks.at(name, position);
    read.recent = (name, count) => tracks.recent(name, position, count);
    for (const pane of this.#panes.values()) pane.draw(read, tracks);
    this.timeline.draw(read);
  }

  /** A stale scene belongs to earlier settings. It is dimmed, and Play asks for a new one. */
  #setStale(stale) {
    this.element.classList.toggle("stale", stale);
    this.timeline.stale = stale;
  }

  #install(scene) {
    const old = this.#panes;
    const focused = [...this.#stage.querySelectorAll("[role=application]")].indexOf(document.activeElement);
    this.#panes = new Map();
    const paneFor = (spec, place) => {
      const signature = place + JSON.stringify(spec); // An unchanged plot need not be plotted again.
      const reusable = spec.kind === "Plot" && old.get(signature);
      const pane = reusable || new PANES[spec.kind](spec, this.host);
      if (reusable) old.delete(signature);
      else if (pane.element.matches("figure")) addEnlarger(pane.element, this.host.words.enlarge);
      this.#panes.set(signature, pane);
      return pane.element;
    };
    const elements = scene.layers.map((layer, index) => {
      if (layer.kind === "Timeline") {
        this.timeline.configure(layer);
        return this.timeline.element;
      }
      if (layer.kind !== "Row") return paneFor(layer, index);
      const cells = layer.cells.map((cell, column) => paneFor(cell, `${index}.${column}`));
      return make("div", { className: `cells ${layer.style}` }, ...cells);
    });
    if (scene.models.length) elements[0].prepend(make("span", { className: "model" }, `${this.host.words.model} `, make("b", {}, scene.models.join(", "))));
    old.forEach((pane) => pane.dispose?.());
    this.#arrange(elements);
    if (focused >= 0) this.#stage.querySelectorAll("[role=application]")[focused]?.focus({ preventScroll: true });
    this.scene = scene;
    this.#incoming = null;
    this.#setStale(false);
    this.host.onScene();
    this.draw();
  }

  /** The timeline stays attached: moving it would end a drag and drop the focus. */
  #arrange(elements) {
    const timeline = this.timeline.element;
    const index = elements.indexOf(timeline);
    if (index < 0 || !timeline.isConnected) return this.#stage.replaceChildren(...elements);
    for (const child of [...this.#stage.children]) if (child !== timeline) child.remove();
    timeline.before(...elements.slice(0, index));
    timeline.after(...elements.slice(index + 1));
  }

  #onKey(event) {
    const { target, key } = event;
    const taken = target !== this.timeline.range && target.closest?.(key === " " ? SPACE_TAKEN_BY : ARROWS_TAKEN_BY);
    if (taken || !this.visible || event.altKey || event.metaKey || event.ctrlKey) return;
    if (key === " ") this.timeline.toggle();
    else if (key === "ArrowLeft" || key === "ArrowRight") this.timeline.nudge(key === "ArrowLeft" ? -1 : 1);
    else return;
    event.preventDefault();
  }
}
