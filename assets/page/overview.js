// @ts-check
// The pipeline as one diagram, from explorer/ui/overview.py. It depends on the page data alone.
import data from "../../page-data";
import { make } from "../player/dom.js";
import { showDialog } from "./dialog.js";
import { formatText } from "./language.js";
import { showView, state } from "./state.js";

export function showOverview() {
  /** @param {string} view */
  const createViewButton = (view) =>
    make("button", {
      className: data.views[view].specialist ? "specialist" : "",
      title: formatText(`${view}.term`) ?? "",
      ariaCurrent: view === state.view,
      onclick: () => (dialog.close(), showView(view)),
    }, formatText(`${view}.name`));
  const parts = data.overview.map(({ name, colour, figure, formula, views }, index) =>
    make(
      "section",
      { className: `part ${name}`, style: `--tone: var(--${colour})` },
      make("h3", {}, make("i", {}, String(index + 1)), formatText(`overview.${name}.title`)),
      make("div", { className: "figure", innerHTML: figure + formula }),
      make("p", {}, formatText(`overview.${name}.summary`)),
      make("div", { className: "views" }, ...views.map(createViewButton)),
    )
  );
  const link = make("div", { className: "link" }, make("span", {}, formatText("overview.network")));
  const diagram = make("div", { className: "pipeline" }, ...parts.toSpliced(3, 0, link));
  const dialog = showDialog("overview", formatText("overview.heading"), diagram);
  dialog.tabIndex = -1;
  dialog.focus();
}
