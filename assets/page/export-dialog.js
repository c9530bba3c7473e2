// @ts-check
// The dialog that offers the visible view as a link, as files, as LaTeX and as code.
import { make } from "../player/dom.js";
import { ImagePane } from "../player/image.js";
import { PlotPane } from "../player/plot.js";
import { buildLink } from "./address.js";
import { showDialog } from "./dialog.js";
import { encodePng } from "./embedding.js";
import { exportAnimation, exportFilmstrip, exportFrame, exportOfflinePage } from "./exports.js";
import { getTextSection } from "./language.js";
import { exportPlotCsv, exportPlotPng, exportPlotSvg } from "./plot-files.js";
import { post } from "./server.js";
import { extractLatex, toPlainText } from "./plain-text.js";
import { getVisibleStage } from "./stage.js";

/** @import { Player } from "../player/player.js" */
/** @import { Pane } from "./snapshots.js" */

const texts = getTextSection("home");
const status = make("p", { className: "progress", role: "status" });

/** @param {Node[]} children */
const createRow = (...children) => make("div", { className: "line" }, ...children);

/** @param {string} kind @param {Node[]} children */
const createSection = (kind, ...children) => [make("h3", {}, texts[kind]), ...children];

/** Returns a button that downloads the result of `createBlob`. @param {string} kind @param {string} file @param {() => Blob | Promise<Blob>} createBlob */
function createDownloadButton(kind, file, createBlob) {
  const onclick = async () => {
    if (status.ariaBusy) return; // Concurrent exports would both seek the timeline.
    const name = `${getVisibleStage()?.name}-${file}`;
    Object.assign(status, { textContent: texts.working, ariaBusy: "true" });
    try {
      await getVisibleStage()?.filled;
      const href = URL.createObjectURL(await createBlob());
      make("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
      status.textContent = "";
    } catch (error) {
      status.textContent = /** @type {Error} */ (error).message;
    }
    status.ariaBusy = null;
  };
  return make("button", { onclick }, texts[kind]);
}

/** @param {string} kind @param {string} value */
function createCopyField(kind, value) {
  const lines = value.split("\n").length;
  const shape = kind === "code" ? { wrap: "off", rows: lines } : { rows: 2 * lines };
  const field = kind === "link" ? make("input") : make("textarea", shape);
  Object.assign(field, { value, readOnly: true, ariaLabel: texts[kind] });
  const onclick = () => {
    field.select();
    // The newer clipboard API is missing on a classroom server that has no HTTPS.
    if (document.execCommand("copy")) status.textContent = texts.copied;
  };
  return createSection(kind, createRow(field, make("button", { onclick }, texts.copy)));
}

/** Returns a <select> of the panes' titles. @param {string} kind @param {(Pane | undefined)[]} panes */
function createPaneMenu(kind, panes) {
  const titles = panes.map((pane) => pane?.element.querySelector(".title"));
  return make(
    "select",
    { ariaLabel: texts[kind] },
    ...titles.map((title) => new Option(title ? toPlainText(title) : texts.all)),
  );
}

/** @param {Player} player @param {Pane[]} panes */
function createImageSection(player, panes) {
  const choices = [undefined, ...panes];
  const paneMenu = createPaneMenu("pictures", choices);
  const getSelectedPane = () => choices[paneMenu.selectedIndex];
  const pixels = createDownloadButton(
    "pixels",
    "pixels.png",
    () => encodePng(/** @type {ImagePane} */ (getSelectedPane()).canvas),
  );
  (paneMenu.onchange = () => (pixels.hidden = !(getSelectedPane() instanceof ImagePane)))();
  /** @param {number} fraction */
  const onProgress = (fraction) => (status.textContent = `${texts.working} ${Math.round(100 * fraction)}%`);
  const sequenceButtons = [
    createDownloadButton("filmstrip", "filmstrip.png", () => exportFilmstrip(player, getSelectedPane())),
    createDownloadButton("apng", "animation.png", () => exportAnimation(player, getSelectedPane(), "png", onProgress)),
    createDownloadButton("gif", "animation.gif", () => exportAnimation(player, getSelectedPane(), "gif", onProgress)),
  ];
  const frameButton = createDownloadButton("frame", "frame.png", () => exportFrame(player, getSelectedPane()));
  return createSection(
    "pictures",
    createRow(paneMenu, frameButton, ...(player.timeline.reached > 0 ? sequenceButtons : []), pixels),
  );
}

/** @param {PlotPane[]} panes */
function createPlotSection(panes) {
  const paneMenu = createPaneMenu("plots", panes);
  const buttons = Object.entries({ svg: exportPlotSvg, png: exportPlotPng, csv: exportPlotCsv }).map((
    [format, createBlob],
  ) => createDownloadButton(format, `plot.${format}`, () => createBlob(panes[paneMenu.selectedIndex])));
  return panes.length ? createSection("plots", createRow(paneMenu, ...buttons)) : [];
}

/** Returns the link section. The server substitutes its public address and adds a QR code. */
function createLinkSection() {
  const [heading, row] = createCopyField("link", buildLink());
  const code = make("img", { className: "qr", alt: texts.qr, title: texts.qr, hidden: true });
  code.onclick = () => code.classList.toggle("large");
  post("addresses", JSON.stringify(buildLink())).then((response) => response.json()).then(({ link, qr }) => {
    if (link) Object.assign(row.firstChild, { value: link, selectionEnd: 0, scrollLeft: 0 });
    if (qr) Object.assign(code, { src: qr, hidden: false });
  }, console.error);
  return [heading, code, row];
}

export function showExportDialog() {
  const player = getVisibleStage()?.player;
  if (!player?.scene || player.timeline.stale) {
    return void showDialog("export-dialog", texts.title, make("p", {}, texts.nothing));
  }
  player.timeline.pause();
  if (!status.ariaBusy) status.textContent = "";
  const panes = player.panes.filter(({ element }) => element.matches("figure") && !element.closest("[hidden]"));
  const latex = extractLatex(player.element, (track) => player.read(track));
  const code = /** @type {{ code: string }} */ (player.scene).code.replace(
    /⟦(\w+)⟧/g,
    (_, track) => player.read(track),
  );
  const title = player.element.parentElement.querySelector("h2").innerText;
  const html = createDownloadButton("html", "run.html", () => exportOfflinePage(player, title));
  showDialog(
    "export-dialog",
    texts.title,
    ...createLinkSection(),
    make("small", {}, texts.link_note),
    ...createImageSection(player, panes),
    ...createPlotSection(panes.filter((pane) => pane instanceof PlotPane)),
    ...createSection("offline", createRow(make("small", {}, texts.offline_note), html)),
    ...(latex ? createCopyField("latex", latex) : []),
    ...(code ? createCopyField("code", code) : []),
    status,
  );
}
