/** An element with properties and children. */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Resolves when the pressed pointer has been let go, and its click has been delivered. */
export function release() {
  const over = new AbortController();
  for (const type of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(type, () => over.abort(), { signal: over.signal });
  return new Promise((resolve) => (over.signal.onabort = () => setTimeout(resolve)));
}

const colours = new Map();

/** The theme's colour of this name. Asking the browser each time would force a layout. */
export function colourOf(name) {
  const key = `${document.body.className} ${name}`;
  if (!colours.get(key)) colours.set(key, getComputedStyle(document.body).getPropertyValue(`--${name}`).trim());
  return colours.get(key);
}

/** Returns a function that fills every [data-track] slot under `element` from the tracks. */
export function slotFiller(element) {
  const slots = [...element.querySelectorAll("[data-track]")];
  return (read) => {
    for (const slot of slots) {
      const value = read(slot.dataset.track) ?? "…";
      if (slot.textContent !== value) slot.textContent = value;
    }
  };
}
