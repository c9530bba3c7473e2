// @ts-check
// The tabs, the views of the selected tab, and the buttons of presets. It depends on the page data alone.
import data from "../../page-data";
import { make } from "../player/dom.js";
import { formatText, onLanguageChange } from "./language.js";
import { showOverview } from "./overview.js";
import { showSearch } from "./search.js";
import { applyPreset, openView, showView, state, subscribe } from "./state.js";

const viewsByTab = Map.groupBy(Object.keys(data.views), (view) => data.views[view].tab);
/** The view that each tab showed last. */
const lastViews = new Map([...viewsByTab].map(([tab, [first]]) => [tab, first]));
/** The tabs whose specialist views are listed. @type {Set<string>} */
const expandedTabs = new Set();

/** @param {string} id @param {() => void} onclick @returns {HTMLButtonElement} */
function createTab(id, onclick) {
  return make("button", { id: `${id}-button`, role: "tab", onclick });
}

/** @param {MouseEvent} event */
function handleActionClick({ target }) {
  const { preset, view, settings } = (target instanceof Element && target.closest("button")?.dataset) || {};
  const selected = preset && data.views[state.view].presets[preset];
  if (selected) applyPreset(state.view, selected.settings, selected.position ?? undefined);
  if (settings) openView(view || state.view, JSON.parse(settings));
}

/** @param {HTMLElement} element An element that contains an empty `.navigation`. */
export function mount(element) {
  const tabButtons = new Map(
    [...viewsByTab.keys()].map((tab) => [tab, createTab(`tab-${tab}`, () => showView(String(lastViews.get(tab))))]),
  );
  const viewButtons = new Map(
    Object.keys(data.views).map((view) => [view, createTab(`view-${view}`, () => showView(view))]),
  );
  const overviewButton = make("button", { className: "open-overview", onclick: showOverview });
  const searchButton = make("button", { className: "open-search", onclick: showSearch });
  const moreButton = make("button", { className: "more-views", onclick: toggleSpecialistViews });
  const viewList = make("div", { role: "tablist" }, ...viewButtons.values());
  const viewRow = make("div", { className: "view-row" }, viewList, moreButton);
  let renderedView = "";

  function toggleSpecialistViews() {
    const { tab } = data.views[state.view];
    if (!expandedTabs.delete(tab)) expandedTabs.add(tab);
    renderNavigation();
  }

  function renderNavigation() {
    renderedView = state.view;
    const { tab } = data.views[state.view] ?? {};
    const [siblings, isExpanded] = [viewsByTab.get(tab) ?? [], expandedTabs.has(tab)];
    const isCollapsible = (/** @type {string} */ view) => data.views[view].specialist && view !== state.view;
    lastViews.set(tab, state.view);
    for (const [name, button] of tabButtons) {
      Object.assign(button, { textContent: formatText(`tab.${name}`), ariaSelected: name === tab });
    }
    for (const [view, button] of viewButtons) {
      const hidden = !siblings.includes(view) || (isCollapsible(view) && !isExpanded);
      Object.assign(button, { textContent: formatText(`${view}.name`), ariaSelected: view === state.view, hidden });
      button.style.order = data.views[view].specialist ? "1" : "";
    }
    viewRow.hidden = siblings.length < 2;
    Object.assign(moreButton, { hidden: !siblings.some(isCollapsible), ariaExpanded: isExpanded });
    moreButton.textContent = formatText(isExpanded ? "navigation.fewer" : "navigation.more");
    for (const [button, key] of [[overviewButton, "overview.title"], [searchButton, "search.title"]]) {
      button.replaceChildren(make("span", {}, button.ariaLabel = formatText(key)));
    }
    viewButtons.get(state.view)?.parentElement?.scrollTo({
      left: Number(viewButtons.get(state.view)?.offsetLeft) - 80,
    });
  }

  const tabList = make("div", { className: "tab-row", role: "tablist" }, ...tabButtons.values());
  const finders = make("div", { className: "finders" }, overviewButton, searchButton);
  element.querySelector(".navigation")?.append(tabList, finders, viewRow);
  onLanguageChange(renderNavigation);
  subscribe(() => renderedView !== state.view && renderNavigation());
  addEventListener("click", handleActionClick);
}
