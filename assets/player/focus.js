// @ts-check
// A button keeps the focus after a pointer click, so the space key would press it again instead of playing.
addEventListener("click", ({ target, detail: clickCount }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (clickCount && !button?.closest("dialog")) button?.blur();
}, { capture: true });
