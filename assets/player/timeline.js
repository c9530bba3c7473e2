import { make, slotFiller } from "./dom.js";

const PLAY_SECONDS = { shortest: 3, longest: 8 };
const ICONS = {
  back: "M6 5h2.5v14H6zM19 5v14L9.5 12z",
  play: "M8 5v14l11-7z",
  pause: "M7 5h4v14H7zM13.5 5h4v14h-4z",
  forward: "M15.5 5H18v14h-2.5zM5 5v14l9.5-7z",
};

function icon(name) {
  return `<svg viewBox="0 0 24 24" aria-hidden="true"><path d="${ICONS[name]}"/></svg>`;
}

/** The slider and its buttons. It outlives scenes, so that a drag survives a new one. */
export class Timeline {
  /** Where the user wants to be. The keys may not have got there yet. */
  wanted = 0;
  spec = { last: 0, step: 1, shares: [] };
  stale = false;
  reached = 0;
  #streaming = false;
  #animation = 0;
  #fillSlots = () => {};

  constructor(words, { onMove, onSeek, onStop, onStart }) {
    Object.assign(this, { words, onMove, onSeek, onStart });
    const button = (name, onclick) => make("button", { className: name, innerHTML: icon(name), onclick });
    this.playButton = button("play", () => this.toggle());
    this.startButton = make("button", { className: "start", hidden: true, onclick: () => onStart() });
    this.stopButton = make("button", { className: "stop", onclick: onStop });
    this.range = make("input", { type: "range", min: 0 });
    this.range.oninput = () => this.#jump(this.range.valueAsNumber);
    this.label = make("div", { className: "where" });
    this.ends = [make("span"), make("span")];
    this.element = make(
      "div",
      { className: "timeline" },
      make("div", { className: "buttons" }, button("back", () => this.nudge(-1)), this.playButton, button("forward", () => this.nudge(1))),
      make("div", { className: "rail" }, this.range, make("div", { className: "ends" }, ...this.ends)),
      this.label,
      this.startButton,
      this.stopButton,
    );
  }

  get position() {
    return Math.max(0, Math.min(this.wanted, this.reached));
  }

  get #unfinished() {
    return !this.#streaming && (this.stale || this.reached < this.spec.last);
  }

  configure(spec) {
    for (const button of this.element.querySelectorAll(".buttons button")) button.ariaLabel = button.title = this.words[button.className];
    this.stopButton.textContent = this.words.stop;
    this.pause();
    this.spec = spec;
    this.element.id = spec.id;
    Object.assign(this.range, { max: spec.last, step: spec.step, ariaLabel: spec.name });
    this.label.innerHTML = spec.label;
    this.label.append(make("small", {}, spec.note));
    this.ends.forEach((end, i) => (end.textContent = spec.ends[i]));
    this.#fillSlots = slotFiller(this.label);
    this.wanted = this.opening;
  }

  /** Where the scene itself puts the timeline. */
  get opening() {
    return this.spec.follows ? Infinity : this.spec.opens_at;
  }

  setProgress(reached, streaming) {
    [this.reached, this.#streaming] = [reached, streaming];
    this.element.classList.toggle("streaming", streaming);
  }

  draw(read) {
    const { last } = this.spec;
    this.range.value = this.position;
    this.element.style.setProperty("--at", `${(100 * this.position) / last}%`);
    this.element.style.setProperty("--reached", `${(100 * this.reached) / last}%`);
    this.#fillSlots(read);
    this.element.classList.toggle("partial", this.stale || this.reached < last);
    this.startButton.hidden = !this.#unfinished || !this.startButton.textContent;
    this.range.ariaValueText = this.label.textContent;
  }

  nudge(direction) {
    if (direction > 0 && this.#unfinished && this.position === this.reached) this.onStart(this.position + this.spec.step);
    else this.#jump(this.position + direction * this.spec.step);
  }

  toggle() {
    if (this.#animation) return this.pause();
    const atTheEnd = this.stale || this.position === this.reached;
    if (!this.#unfinished || !atTheEnd) this.play();
    if (this.#unfinished) this.onStart(atTheEnd ? undefined : this.position);
  }

  pause() {
    cancelAnimationFrame(this.#animation);
    this.#animation = 0;
    this.#showButton("play");
  }

  #jump(position) {
    this.pause();
    this.#seek(position);
  }

  #seek(position) {
    const { last, step } = this.spec;
    this.wanted = Math.max(0, Math.min(Math.round(position / step) * step, last));
    this.onSeek(this.wanted);
    this.onMove();
  }

  /** A silent one plays without telling the host, and gives way when that moves the timeline. */
  play(silent = false) {
    const { last, step } = this.spec;
    const seconds = Math.min(Math.max(last / step / 30, PLAY_SECONDS.shortest), PLAY_SECONDS.longest);
    let exact = silent || this.position >= last ? 0 : this.position;
    let [before, placed] = [undefined, this.wanted];
    const tick = (now) => {
      if (silent && this.wanted !== placed) return this.pause();
      exact = Math.min(exact + (((now - (before ?? now)) / 1000) * last) / seconds, this.reached);
      before = now;
      if (silent) placed = this.wanted = exact < last ? Math.floor(exact) : this.opening;
      if (silent) this.onMove();
      else this.#seek(Math.floor(exact));
      if (exact >= last || (this.#unfinished && exact === this.reached)) this.pause();
      else this.#animation = requestAnimationFrame(tick);
    };
    this.#showButton("pause");
    this.#animation = requestAnimationFrame(tick);
  }

  #showButton(name) {
    Object.assign(this.playButton, { innerHTML: icon(name), ariaLabel: this.words[name], title: this.words[name] });
  }
}
