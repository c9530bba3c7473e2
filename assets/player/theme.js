// @ts-check

/** Applies the system's light or dark theme, now and after each change. */
export function followSystemTheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  (dark.onchange = () => document.body.classList.toggle("dark", dark.matches))();
}
