// One tooltip for the whole page: it explains the symbol under the pointer or finger.
import { make } from "./dom.js";

const MARGIN = 8;
const tip = make("div", { className: "explorer-tip", role: "tooltip", hidden: true });

function explain({ target }) {
  const symbol = target.closest?.("[data-explain]");
  tip.hidden = !symbol;
  if (!symbol) return;
  tip.textContent = symbol.getAttribute("data-explain");
  document.body.append(tip);
  const box = symbol.getBoundingClientRect();
  const left = Math.min(box.left + (box.width - tip.offsetWidth) / 2, innerWidth - tip.offsetWidth - MARGIN);
  tip.style.left = `${Math.max(MARGIN, left)}px`;
  tip.style.top = `${box.top - tip.offsetHeight - MARGIN}px`;
}

for (const event of ["pointerover", "pointerdown", "scroll"]) addEventListener(event, explain, { passive: true });
