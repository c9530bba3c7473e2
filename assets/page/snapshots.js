// @ts-check
// Renders the stage to images. Its elements are cloned into a hidden laptop-sized iframe, so that the result
// is independent of the device, and are then rasterised inside an SVG <foreignObject>.
import { colourOf, make } from "../player/dom.js";
import { PlanePane } from "../player/plane.js";
import { PlotPane } from "../player/plot.js";
import { embedFonts, escapeXml, rasteriseSvg, wrapInSvg } from "./embedding.js";
import { createPlotRenderer } from "./plot-files.js";
import { route } from "./server.js";
import { SvgPen } from "./svg-pen.js";

/** @import { Player } from "../player/player.js" */
/** @typedef {{ element: HTMLElement }} Pane */

const WINDOW = { w: 1366, h: 768 };

/** Returns the app's CSS with media queries and viewport units resolved for `window`.
 * @param {Window} window */
async function resolveStyles(window) {
  const sheets = [...document.styleSheets].filter(({ href }) => href?.startsWith(route("assets/").href));
  const texts = await Promise.all(sheets.map(async ({ href }) => (await fetch(String(href))).text()));
  const styles = texts.join("")
    .replace(/@font-face\s*\{[^}]*\}|url\("(?!data:)[^"]*"\)/g, "")
    .replace(/@media([^{]+)/g, (_, query) => (window.matchMedia(query).matches ? "@media all" : "@media not all"))
    .replace(/([\d.]+)[sdl]?v([wh])\b/g, (_, n, /** @type {"w" | "h"} */ size) => `${(n * WINDOW[size]) / 100}px`);
  return await embedFonts(`${colourOf("face")}, Explorer Math`) + styles;
}

/** Centres a list's selected text by translation, since serialisation drops scrollTop. @param {Element} list */
function centreSelectedText(list) {
  const texts = /** @type {HTMLElement[]} */ ([...list.children]);
  const { offsetTop = 0, offsetHeight = 0 } = texts.find(({ inert }) => !inert) ?? {};
  list.scrollTop = offsetTop - (list.clientHeight - offsetHeight) / 2;
  const shift = `0 ${-list.scrollTop}px`;
  for (const text of texts) text.style.translate = shift;
}

/** Captures snapshots of the stage or of one pane. Call `close` at the end. */
export class Snapshots {
  /** In CSS pixels. The height is that of the tallest snapshot so far. */
  size = { width: 0, height: 0 };
  #window = make("iframe", { className: "snapshots", ariaHidden: "true", width: WINDOW.w, height: WINDOW.h });
  #styles = "";
  /** @type {Map<string, () => string>} */
  #plotters = new Map();
  /** @type {HTMLElement} */
  #container = make("div", { id: "snapshot" });
  #player;
  #pane;

  /** @param {Player} player @param {Pane} [pane] */
  constructor(player, pane) {
    this.#player = player;
    this.#pane = pane;
  }

  async open() {
    await new Promise((onload) =>
      document.body.append(Object.assign(this.#window, { onload, srcdoc: "<!doctype html>" }))
    );
    const { contentDocument: page, contentWindow: window } = this.#window;
    this.#styles = await resolveStyles(window);
    // Empty copies of the stage's ancestors, so that the same selectors match.
    let root = this.#container;
    for (let parent = this.#player.element.parentElement; (parent = parent.parentElement);) {
      // A cloned custom element, such as <gradio-app>, would start a second app and unmount this one.
      const copy = document.createElement(parent.localName.includes("-") ? "div" : parent.localName);
      for (const { name, value } of parent.attributes) copy.setAttribute(name, value);
      copy.style.setProperty("display", "contents", "important");
      copy.append(root);
      root = copy;
    }
    page.documentElement.replaceWith(root);
    page.adoptedStyleSheets = [await new window.CSSStyleSheet().replace(this.#styles)];
    await Promise.all([...page.fonts].map((font) => font.load()));
  }

  close() {
    this.#window.remove();
  }

  /** Returns the serialised stage, for `draw`. */
  async take() {
    const { element, timeline, panes } = this.#player;
    /** @type {Map<Element, HTMLElement>} */
    const copies = new Map();
    /** @param {Element} original */
    const copyElement = (original) => {
      const copy = /** @type {HTMLElement} */ (original.cloneNode(true));
      const descendants = /** @type {NodeListOf<HTMLElement>} */ (copy.querySelectorAll("*"));
      original.querySelectorAll("*").forEach((descendant, index) => copies.set(descendant, descendants[index]));
      return copy;
    };
    const paneElements = this.#pane && [this.#pane.element, timeline.label].filter((part) => part.isConnected);
    if (paneElements) {
      this.#container.replaceChildren(make("div", { className: "player alone" }, ...paneElements.map(copyElement)));
    } else this.#container.replaceChildren(...[...element.parentElement.children].map(copyElement));

    for (const pane of this.#pane ? [this.#pane] : panes) await this.#redraw(pane, copies);
    for (const [original, copy] of copies) {
      if (original instanceof HTMLInputElement) copy.setAttribute("value", original.value);
      if (original instanceof HTMLCanvasElement && copy.offsetWidth) {
        // Without scripts, a canvas is an empty box.
        Object.assign(copy.style, { backgroundImage: `url(${original.toDataURL()})`, backgroundSize: "100% 100%" });
      }
    }
    this.#container.querySelectorAll(".choice").forEach(centreSelectedText);
    const { offsetWidth: width, offsetHeight: height } = this.#container;
    this.size = { width, height: Math.max(height, this.size.height) };
    return new XMLSerializer().serializeToString(this.#window.contentDocument.documentElement);
  }

  /** Renders a plot or a plane at the size of its copy. @param {Pane} pane @param {Map<Element, HTMLElement>} copies */
  async #redraw(pane, copies) {
    const original = pane.element.querySelector(pane instanceof PlotPane ? ".plot-area" : "canvas");
    const copy = original && copies.get(original);
    if (!copy?.offsetWidth) return;
    if (pane instanceof PlotPane) {
      const { clientWidth: width, clientHeight: height } = copy;
      const key = [this.#player.panes.indexOf(pane), width, height].join();
      const plot = this.#plotters.get(key) ?? await createPlotRenderer(pane, width, height);
      this.#plotters.set(key, plot);
      copy.innerHTML = plot();
    } else if (pane instanceof PlanePane) {
      const size = copy.parentElement?.clientWidth ?? 0;
      const pen = pane.paint(size, (/** @type {ConstructorParameters<typeof SvgPen>[0]} */ axes) => new SvgPen(axes));
      copy.outerHTML = wrapInSvg(pen?.markup ?? "", size, size).replace("<svg", '<svg style="position: absolute"');
    }
  }

  /** Returns a canvas of `width` pixels with the snapshot. @param {string} snapshot @param {number} width */
  draw(snapshot, width) {
    // In the SVG, `rem` measures the SVG's own root.
    const { fontSize } = getComputedStyle(this.#window.contentDocument.documentElement);
    const styles = `<style>${escapeXml(this.#styles)} svg:root, html { font-size: ${fontSize} !important; }</style>`;
    const content = `${styles}<foreignObject width="100%" height="100%">${snapshot}</foreignObject>`;
    return rasteriseSvg(wrapInSvg(content, this.size.width, this.size.height), width);
  }
}
