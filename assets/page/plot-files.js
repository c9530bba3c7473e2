// @ts-check
// Exports a plot at the current position as SVG, PNG or CSV.
import { colourOf, make } from "../player/dom.js";
import { themed } from "../player/plot.js";
import { getAxes } from "../player/plotly-axes.js";
import { embedFonts, encodePng, escapeXml, rasteriseSvg, wrapInSvg } from "./embedding.js";
import { formatText } from "./language.js";
import { plotly } from "./server.js";
import { toPlainText } from "./plain-text.js";
import { SvgPen } from "./svg-pen.js";

/** @import { PlotPane } from "../player/plot.js" */
/** @typedef {{ colour?: string, y?: string, blend?: { array: string }[] }} Mark */
/** @typedef {{ name: string, x: (number | null)[], y: (number | null)[], line: { color: string } }} Trace */

const FILE = { width: 640, height: 360, margin: 12, line: 22, pngWidth: 1920 };

/**
 * Renders the axes and static curves once. The returned function adds the current marks to that SVG.
 * @param {PlotPane} pane @param {number} width @param {number} height @param {object} changes Layout overrides.
 */
export async function createPlotRenderer(pane, width, height, changes = { showlegend: false }) {
  const [Plotly, { data, layout }] = [await plotly(), themed(JSON.stringify(pane.spec.figure))];
  const chart = document.body.appendChild(make("div", { style: "position: fixed; right: 200vw" }));
  await Plotly.newPlot(chart, data, { ...layout, ...changes, width, height }, { staticPlot: true });
  const axes = /** @type {NonNullable<ReturnType<getAxes>>} */ (getAxes(chart));
  const svg = await Plotly.toImage(chart, { format: "svg", width, height, imageDataOnly: true });
  // Outside Chromium, Plotly garbles a font's quoted name. So its texts inherit the font.
  const staticSvg = svg.replace(/font-family:(&\w+;|[^;"])*;/g, "");
  Plotly.purge(chart);
  chart.remove();
  return () => {
    const pen = new SvgPen(axes);
    for (const index of pane.spec.marks.keys()) pane.replay(index, pen);
    return staticSvg.replace(/<\/svg>$/, `${pen.markup}</svg>`);
  };
}

/** @param {PlotPane} pane @param {string} selector @returns {Element} */
const findElement = (pane, selector) => pane.element.querySelector(selector);

/** Converts HTML with MathML to the content of an SVG <text>. @param {Element} element */
function toSvgText(element) {
  /** @type {import("./plain-text.js").Script} */
  const script = (sign, text) => {
    const offset = sign === "_" ? 3 : -5;
    return `<tspan dy="${offset}" font-size="72%">${text}</tspan><tspan dy="${-offset}">\u200b</tspan>`;
  };
  return toPlainText(element, script, escapeXml);
}

/** Returns the plot with title and caption as SVG without HTML, for vector editors. @param {PlotPane} pane */
async function renderStandaloneSvg(pane) {
  const { width, height, margin, line } = FILE;
  const [{ data, layout }, fontFamily] = [pane.spec.figure, colourOf("face")];
  const [title, caption] = [".title", "figcaption"].map((selector) => toSvgText(findElement(pane, selector)));
  const showlegend = layout.showlegend || data.length > 1; // On the stage, other panes may name the colours.
  const plotHeight = height - 2 * margin - line * (caption ? 2 : 1);
  const plot = await createPlotRenderer(pane, width - 2 * margin, plotHeight, { showlegend });
  const content = `<style>${await embedFonts(fontFamily)}</style>
    <rect width="${width}" height="${height}" fill="${colourOf("paper")}"/>
    <g font-family="${fontFamily.replaceAll('"', "'")}" transform="translate(${margin} 0)">
      <text y="${margin + 14}" font-size="15" font-weight="700" fill="${colourOf("plain")}">${title}</text>
      <g transform="translate(0 ${margin + line})">${plot()}</g>
      <text y="${height - margin - 4}" font-size="12" fill="${colourOf("muted")}">${caption}</text>
    </g>`;
  return wrapInSvg(content, width, height);
}

/** @param {PlotPane} pane */
export async function exportPlotSvg(pane) {
  return new Blob([await renderStandaloneSvg(pane)], { type: "image/svg+xml" });
}

/** @param {PlotPane} pane */
export async function exportPlotPng(pane) {
  return encodePng(await rasteriseSvg(await renderStandaloneSvg(pane), FILE.pngWidth));
}

/** Returns `axisName`, or the plot's title with the unit if the axis names no quantity. @param {PlotPane} pane @param {string} axisName */
function getYHeader(pane, axisName) {
  const title = toPlainText(findElement(pane, ".title"));
  const unit = axisName || pane.spec.figure.layout.yaxis.ticksuffix;
  const isUnit = !axisName || ["dB", formatText("axis.bits"), formatText("axis.nats")].includes(axisName);
  return !isUnit ? axisName : unit ? `${title} (${unit})` : title;
}

/** Returns a CSV with one row (series, x, y) for each point of the plot. @param {PlotPane} pane */
export function exportPlotCsv(pane) {
  /** @type {{ figure: { data: Trace[], layout: { meta: { x: string, y: string } } }, marks: Mark[] }} */
  const { figure: { data, layout }, marks } = pane.spec;
  /** @type {(string | number | null)[][]} */
  const rows = [["series", layout.meta.x || "x", getYHeader(pane, layout.meta.y)]];
  /** @param {string} series @param {Trace["x"]} xs @param {Trace["y"]} ys */
  const addRows = (series, xs, ys) => xs.forEach((x, i) => ys[i] === null || rows.push([series, x, ys[i]]));
  for (const { name, x, y } of data) addRows(name, x, y);
  marks.forEach((mark, index) => {
    const entry = data.find(({ line, y }) => y[0] === null && line.color === `var(--${mark.colour})`);
    const isMainMark = marks.findLastIndex(({ colour }) => colour === mark.colour) === index;
    const name = entry && isMainMark
      ? entry.name
      : [entry?.name, mark.y ?? mark.blend?.[0].array].filter(Boolean).join(": ");
    let curveCount = 0;
    /** @param {Trace["x"]} xs @param {Trace["y"]} ys */
    const line = (xs, ys) => addRows(curveCount++ ? `${name} ${curveCount}` : name, xs, ys);
    pane.replay(index, { line, trace: line, bars: line, dot() {}, cursor() {} });
  });
  return new Blob(["\ufeff", ...rows.map((row) => `${row.map(formatCell)}\r\n`)], { type: "text/csv" });
}

/** @param {string | number | null} value */
function formatCell(value) {
  if (typeof value !== "string") return value && Number(value.toPrecision(7));
  // A spreadsheet would evaluate a string that starts like a formula.
  return `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
}
