// Plotly draws the axes and still curves once. Moving marks go on a canvas over it, because
// asking Plotly to redraw takes longer than a frame.
import { colourOf, make, slotFiller } from "./dom.js";
import { MARKS } from "./marks.js";
import { Pen } from "./pen.js";
import { getAxes } from "./plotly-axes.js";

/** A figure, from its JSON, with the theme's values in place of CSS variables. */
export function themed(json) {
  return JSON.parse(json.replace(/"var\(--([\w-]+)\)"/g, (_, name) => JSON.stringify(colourOf(name))));
}

/** The curves' names. As text it wraps on a narrow pane, where Plotly's legend would cover the plot. */
function key({ data, layout }) {
  const entry = ({ name, line }) =>
    make("span", {}, make("i", { className: line.dash, style: `color: ${line.color}` }), name);
  return make("div", { className: "key" }, ...(layout.showlegend ? data.map(entry) : []));
}

export class PlotPane {
  #chart = make("div", { className: "chart" });
  #overlay = make("canvas", { className: "overlay", ariaHidden: "true" });
  #resizes = new ResizeObserver(() => this.#plot());
  #figure;
  #marks;
  #plotly;
  #pen;
  #fillSlots;
  #latest;
  #name;
  #plotted = "";

  constructor(spec, { plotly }) {
    const area = make("div", { className: "plot-area", role: "img" }, this.#chart, this.#overlay);
    const title = make("div", { className: "title", innerHTML: spec.title });
    const caption = make("figcaption", {}, make("span", { innerHTML: spec.caption }));
    this.element = make("figure", { className: "plot" }, title, make("div", { className: "keyed" }, key(spec.figure), area), caption);
    this.#name = () => (area.ariaLabel = title.textContent);
    this.spec = spec;
    this.#figure = JSON.stringify(spec.figure);
    this.#marks = spec.marks.map((mark) => MARKS[mark.kind](mark));
    this.#plotly = plotly;
    this.#fillSlots = slotFiller(this.element);
    this.#resizes.observe(area);
  }

  async #plot() {
    const Plotly = await this.#plotly();
    await new Promise((resume) => setTimeout(resume)); // Pictures and input go first.
    const { clientWidth: width, clientHeight: height } = this.#chart.parentElement;
    const wanted = [width, height, colourOf("plain")].join();
    if (!width || wanted === this.#plotted) return;
    this.#plotted = wanted;
    const zoom = parseFloat(getComputedStyle(this.element).fontSize) / 14; // Plotly's sizes are in pixels.
    const { data, layout } = themed(this.#figure.replace(/("(?:size|width|[lrtb])":)([\d.]+)/g, (_, key, size) => key + size * zoom));
    await Plotly.react(this.#chart, data, { ...layout, width, height, showlegend: false }, { displayModeBar: false });
    const axes = getAxes(this.#chart);
    if (!axes) return;
    this.#pen = new Pen(this.#overlay, axes);
    if (this.#latest) this.draw(...this.#latest);
  }

  draw(read, tracks) {
    this.#latest = [read, tracks];
    this.#fillSlots(read);
    this.#name();
    if (!this.#pen) return;
    this.#pen.clear();
    for (const mark of this.#marks) mark(this.#pen, read, tracks);
  }

  /** Draws the mark with this index, as it stands now, with another pen. */
  replay(index, pen) {
    this.#marks[index](pen, ...this.#latest);
  }

  retheme() {
    this.#plot();
  }

  dispose() {
    this.#resizes.disconnect();
    globalThis.Plotly?.purge(this.#chart);
  }
}
