// @ts-check
// Selects a point or draws strokes on a pane, by mouse, touch or keyboard.
import { make } from "./dom.js";

/** @typedef {[number, number]} Point Fractions of a pane's width and height, from its top left corner. */
/** @typedef {{ start?(at: Point): void, move?(at: Point): void, finish(at: Point): void }} Tool */
/** @typedef {{ kind: "Pick", x: string, y: string, at: string, view: string }} Pick */
/** @typedef {{ kind: "Brush", setting: string, width: number | string, colour: string }} Brush */
/**
 * @typedef {object} Host
 * @property {Record<string, string>} words
 * @property {(name: string) => string} setting
 * @property {(changes: Record<string, unknown>, at?: string, view?: string) => void} [onEdit]
 */

const STROKE_UNITS = 1000; // As explorer/views/strokes.py reads them.
const SHORTEST_SEGMENT = 0.012;
/** @type {Record<string, Point>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// These outlive scenes, because the scene of one stroke may arrive while the next is drawn.
/** The position of the keyboard's crosshair. @type {Point} */
let crosshairPoint = [0.5, 0.5];
/** The stroke being drawn. @type {Point[] | null} */
let stroke = null;
/** The preview of that stroke. */
let preview = make("div");
/** For each setting, what Clear last removed. @type {Record<string, string[]>} */
const cleared = {};

/** @param {number} across @param {number} down @returns {Point} */
function clampPoint(across, down) {
  return [Math.max(0, Math.min(across, 1)), Math.max(0, Math.min(down, 1))];
}

/** @param {HTMLElement} surface @param {HTMLElement} caption @param {Brush} spec @param {Host} host @returns {Tool} */
function createBrush(surface, caption, spec, host) {
  const getStrokes = () => host.setting(spec.setting).split(";").filter(Boolean);
  const setStrokes = (/** @type {string[]} */ retained) => host.onEdit?.({ [spec.setting]: retained.join(";") });
  const getWidth = () => typeof spec.width === "string" ? Number(host.setting(spec.width)) / 100 : spec.width;
  const getColour = () => spec.colour && host.setting(spec.colour);
  // The previews of finished strokes stay on this surface until a scene that contains them replaces it.
  const getPreviews = () => [...surface.querySelectorAll(".stroke")];
  const undo = () => {
    getPreviews().at(-1)?.remove();
    setStrokes(getStrokes().length ? getStrokes().slice(0, -1) : cleared[spec.setting]?.splice(0) ?? []);
  };
  const clear = () => {
    for (const element of getPreviews()) element.remove();
    if (getStrokes().length) cleared[spec.setting] = getStrokes();
    setStrokes([]);
  };
  const buttons = Object.entries({ undo, clear }).map(([name, onclick]) =>
    make("button", { onclick }, host.words[name])
  );
  caption.append(make("span", { className: "tools" }, ...buttons));
  if (stroke) surface.append(preview);
  return {
    start(at) {
      stroke = [];
      preview = make("div", { className: "stroke", style: `color: ${getColour() || "var(--other)"}` });
      surface.append(preview);
      this.move?.(at);
    },
    move([x, y]) {
      const last = stroke?.at(-1);
      if (!stroke || (last && Math.hypot(x - last[0], y - last[1]) < SHORTEST_SEGMENT)) return;
      stroke.push([x, y]);
      const { clientWidth: across, clientHeight: down } = preview;
      const points = [stroke[0], ...stroke].map((point) => [point[0] * across, point[1] * down]).join(" ");
      preview.innerHTML = `<svg><polyline points="${points}" stroke-width="${
        getWidth() * Math.max(across, down)
      }"/></svg>`;
    },
    finish() {
      const points = (stroke ?? []).map((point) => point.map((fraction) => Math.round(fraction * STROKE_UNITS)));
      const style = typeof spec.width === "string" ? [`w${Math.round(100 * getWidth())}`, getColour()] : [];
      setStrokes([...getStrokes(), [...style.filter(Boolean), ...points].join(" ")]);
      stroke = null;
    },
  };
}

/** @param {MouseEvent} event @param {DOMRect} box */
function getPoint({ clientX, clientY }, box) {
  return clampPoint((clientX - box.left) / box.width, (clientY - box.top) / box.height);
}

/** @param {PointerEvent} event @param {DOMRect} box @param {Tool} tool */
function followDrag(event, box, tool) {
  const drag = new AbortController();
  tool.start?.(getPoint(event, box));
  for (const type of /** @type {const} */ (["pointermove", "pointerup", "pointercancel"])) {
    addEventListener(type, (next) => {
      if (next.pointerId !== event.pointerId) return;
      if (type === "pointermove") return tool.move?.(getPoint(next, box));
      drag.abort();
      if (stroke) tool.finish(getPoint(next, box));
    }, { signal: drag.signal });
  }
}

/**
 * @param {HTMLElement} frame @param {HTMLElement} caption @param {Pick | Brush} spec @param {Host} host
 * @param {(at: Point) => number[]} toPaneUnits Converts fractions of the frame to the pane's units.
 */
export function addInput(frame, caption, spec, host, toPaneUnits) {
  if (!host.onEdit) return;
  const drawing = spec.kind === "Brush";
  const crosshair = make("span", { className: "crosshair" });
  const label = host.words[drawing ? "brush" : "pick"];
  const properties = {
    className: drawing ? "input brush" : "input",
    role: "application",
    tabIndex: 0,
    ariaLabel: label,
  };
  /** @type {HTMLElement} */
  const surface = make("div", properties, crosshair);
  /** @type {Tool} */
  const tool = drawing ? createBrush(surface, caption, spec, host) : {
    finish(at) {
      const [x, y] = toPaneUnits(at);
      host.onEdit?.({ [spec.x]: x, [spec.y]: y }, spec.at, spec.view);
    },
  };
  const showCrosshair = () => {
    crosshair.style.cssText = `left:${100 * crosshairPoint[0]}%;top:${100 * crosshairPoint[1]}%`;
    surface.classList.toggle("down", drawing && Boolean(stroke));
  };
  const getBounds = () => surface.getBoundingClientRect();
  if (drawing) {
    surface.onpointerdown = (event) => event.isPrimary && !event.button && followDrag(event, getBounds(), tool);
  } else surface.onclick = (event) => tool.finish(getPoint(event, getBounds()));
  surface.onkeydown = (event) => {
    if (event.key in ARROWS) {
      const [[across, down], stride] = [ARROWS[event.key], event.shiftKey ? 0.1 : 0.02];
      crosshairPoint = clampPoint(crosshairPoint[0] + across * stride, crosshairPoint[1] + down * stride);
      tool.move?.(crosshairPoint);
    } else if (event.key !== "Enter" && event.key !== " ") return;
    else if (drawing && !stroke) tool.start?.(crosshairPoint);
    else tool.finish(crosshairPoint);
    event.preventDefault();
    showCrosshair();
  };
  showCrosshair();
  frame.append(surface);
}
