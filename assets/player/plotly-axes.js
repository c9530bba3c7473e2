// @ts-check
// The only reader of Plotly's private fields. No public call says where a value is drawn.

/**
 * @typedef {object} Axis
 * @property {number} offset Where the plotting area starts, in CSS pixels.
 * @property {number} length The area's extent, in CSS pixels.
 * @property {(value: number) => number} toPixel A value's place, from the area's start.
 */

/** @typedef {{ _offset: number, _length: number, d2p: (value: number) => number }} PlotlyAxis */

/**
 * The axes of a chart that Plotly has drawn, or nothing if it has been purged since.
 * @param {HTMLElement & { _fullLayout?: { xaxis: PlotlyAxis, yaxis: PlotlyAxis } }} chart
 * @returns {{ xaxis: Axis, yaxis: Axis } | undefined}
 */
export function getAxes({ _fullLayout: layout }) {
  return layout && { xaxis: publicAxis(layout.xaxis), yaxis: publicAxis(layout.yaxis) };
}

/** @param {PlotlyAxis} axis */
function publicAxis(axis) {
  return { offset: axis._offset, length: axis._length, toPixel: (/** @type {number} */ value) => axis.d2p(value) };
}
