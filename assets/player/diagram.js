// Boxes and live pictures at fixed places, with arrows between them (explorer/scene/diagrams.py).
import { make, slotFiller } from "./dom.js";
import { Picture } from "./image.js";

function arrow({ points, role, dashed }) {
  const [[fromX, fromY], [x, y]] = points.slice(-2);
  const degrees = (Math.atan2(y - fromY, x - fromX) * 180) / Math.PI;
  return `<g style="color:var(--${role})"><polyline points="${points.join(" ")}" stroke-dasharray="${dashed ? "4 3" : "none"}"/>
    <path d="M1 0l-8 4.5v-9z" transform="translate(${x} ${y}) rotate(${degrees})"/></g>`;
}

export class DiagramPane {
  #pictures = [];
  #fillSlots;

  constructor({ title, width, height, boxes, arrows }) {
    const sheet = make("div", { className: "sheet", style: `--aspect:${width / height};aspect-ratio:var(--aspect)` });
    sheet.innerHTML = `<svg viewBox="0 0 ${width} ${height}" aria-hidden="true">${arrows.map(arrow).join("")}</svg>`;
    for (const box of boxes) {
      const [left, top, wide, high] = [box.x / width, box.y / height, box.width / width, box.height / height].map((share) => `${100 * share}%`);
      const element = make("div", { className: box.role ? "box edged" : "box", style: `left:${left};top:${top};width:${wide};height:${high}` });
      if (box.role) element.style.setProperty("--edge", `var(--${box.role})`);
      if (typeof box.content === "string") element.append(make("span", { innerHTML: box.content }));
      else {
        this.#pictures.push(new Picture(box.content));
        element.append(Object.assign(this.#pictures.at(-1).canvas, { ariaLabel: box.name }));
      }
      sheet.append(element);
    }
    this.element = make("figure", { className: "diagram" }, make("div", { className: "title", innerHTML: title }), sheet);
    this.#fillSlots = slotFiller(this.element);
  }

  draw(read) {
    for (const picture of this.#pictures) picture.draw(read);
    this.#fillSlots(read);
  }
}
