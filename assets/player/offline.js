// Starts an exported page (explorer/export/html_file.py): it replays the messages that the file holds.
import { Player } from "./player.js";
import { followSystemTheme } from "./theme.js";
import { messages } from "./wire.js";

/** The bytes of one of the page's compressed elements, as a stream. */
async function unpacked(id) {
  return (await fetch(document.getElementById(id).textContent)).body.pipeThrough(new DecompressionStream("gzip"));
}

async function loadPlotly() {
  const script = document.createElement("script");
  script.textContent = await new Response(await unpacked("plotly")).text();
  document.head.append(script);
  return globalThis.Plotly;
}

/** In a notebook's frame (explorer/notebook/player.py): take its theme, and the height that is needed. */
function followNotebook(frame) {
  document.documentElement.classList.add("framed");
  frame.parentElement.querySelector(":scope > .untrusted")?.remove();
  const retheme = () => {
    const [red, green, blue] = parent.getComputedStyle(frame).color.match(/[\d.]+/g).map(Number);
    document.body.classList.toggle("dark", red + green + blue > 384); // Light text means a dark page.
  };
  const { documentElement, body } = frame.ownerDocument;
  for (const element of [documentElement, body]) new MutationObserver(retheme).observe(element, { attributes: true });
  frame.ownerDocument.head.addEventListener("load", retheme, true); // A theme's style sheet comes later.
  retheme();
  new ResizeObserver(() => document.body.offsetWidth && (frame.height = document.body.offsetHeight)).observe(document.body);
}

export async function replay() {
  const main = document.querySelector("main");
  if (frameElement?.srcdoc) followNotebook(frameElement);
  else followSystemTheme();

  let plotly;
  const nothing = () => {};
  const player = new Player(main.querySelector(".player"), {
    words: JSON.parse(main.dataset.words),
    plotly: () => (plotly ??= loadPlotly()),
    onScene: nothing,
    onSeek: nothing,
    onStop: nothing,
    onStart: () => player.timeline.play(),
  });
  for await (const message of messages(await unpacked("scene"))) player.receive(message);
  player.seek(Number(main.dataset.position));
  player.setStreaming(false);
}
