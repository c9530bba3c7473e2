// @ts-check
// Decodes the images that explorer/scene/residuals.py encodes.

/** @typedef {{ shape: number[], data: Uint8Array }} PixelArray */
/** @typedef {{ track: string, sources: [string, number, number][], bias: number, step: number, lags: number[], values: PixelArray }} Residual */

const WEIGHT_BITS = 12;

/** @param {Int32Array} sums @param {Uint8Array} source @param {number} weight */
function addWeighted(sums, source, weight) {
  for (let i = 0; i < sums.length; i++) sums[i] += Math.imul(weight, source[i]);
}

/** @param {Uint8Array} values @param {number} lag */
function undoDifferencing(values, lag) {
  for (let i = lag; i < values.length; i++) values[i] += values[i - lag];
}

/** An exact value wraps around. A coarser one is signed, and may overshoot.
 * @param {Uint8Array} values @param {Int32Array} sums @param {number} step */
function reconstructPixels(values, sums, step) {
  for (let i = 0; i < values.length; i++) {
    const prediction = Math.max(0, Math.min(sums[i] >> WEIGHT_BITS, 255));
    const signed = values[i] << 24 >> 24;
    values[i] = step === 1 ? prediction + values[i] : Math.max(0, Math.min(prediction + step * signed, 255));
  }
}

/** Holds each track's last two images. */
export class ResidualDecoder {
  /** @type {Record<string, Uint8Array[]>} */
  #recent = {};

  /** @param {Residual} residual @returns {PixelArray} */
  decode({ track, sources, bias, step, lags, values }) {
    const sums = new Int32Array(values.data.length).fill(bias);
    for (const [name, age, weight] of sources) addWeighted(sums, this.#recent[name][age], weight);
    for (const lag of lags) undoDifferencing(values.data, lag);
    reconstructPixels(values.data, sums, step);
    this.#recent[track] = [values.data, this.#recent[track]?.[0]];
    return values;
  }
}
