// @ts-check
// Converts the stage's MathML to plain text or LaTeX.

/** @typedef {(sign: string, script: string) => string} Script Writes a subscript (_) or a superscript (^). */

/** @type {Record<string, string>} */
const ACCENTS = { "^": "\u0302", "ˆ": "\u0302", "¯": "\u0304", "‾": "\u0304", "~": "\u0303", "˜": "\u0303" };

/** @param {string} text */
const parenthesise = (text) => (/^[\p{L}\p{M}\d.]+$/u.test(text) ? text : `(${text})`);

/**
 * Returns the node's text on one line, with formulas written as x_t and √(1−β).
 * @param {Node} node @param {Script} script @param {(text: string) => string} escape @returns {string}
 */
export function toPlainText(node, script = (sign, text) => sign + parenthesise(text), escape = (text) => text) {
  if (!(node instanceof Element)) {
    const plain = (node.textContent ?? "").replace(/[\u{1D400}-\u{1D7FF}ℎ]/gu, (italic) => italic.normalize("NFKC"));
    return escape(plain.replace(/[\u2061-\u2064]/g, " ").replace(/\s+/g, " "));
  }
  const parts = [...node.childNodes].map((child) => toPlainText(child, script, escape));
  const [first, second, third] = parts;
  switch (node.localName) {
    case "msub":
    case "munder":
      return first + script("_", second);
    case "msup":
      return first + script("^", second);
    case "msubsup":
    case "munderover":
      return first + script("_", second) + script("^", third);
    case "mover":
      return (first + (ACCENTS[second] ?? second)).normalize();
    case "mfrac":
      return `${parenthesise(first)}/${parenthesise(second)}`;
    case "msqrt":
      return `√${parenthesise(parts.join(""))}`;
    case "mspace":
      return " ";
    default:
      return parts.join("");
  }
}

/** Converts a formatted number to LaTeX. @param {string} number */
function toLatexNumber(number) {
  return number
    .replace(/^([−-]?[\d.]+)e\+?([−-]?)0*(\d+)/, "{$1 \\times 10^{$2$3}}")
    .replaceAll(",", "{,}")
    .replace("%", "\\%")
    .replace("inf", "{\\infty}")
    .replace("nan", "\\mathrm{NaN}");
}

/**
 * Returns the visible equations as LaTeX displays, with the values at the current position.
 * @param {Element} stage @param {(track: string) => string | undefined} read
 */
export function extractLatex(stage, read) {
  const formulas = [...stage.querySelectorAll("[data-latex]")].filter((math) => !math.closest("[inert], [hidden]"));
  const displays = [...new Set(formulas.map((math) => math.parentElement))].map((line) => {
    const parts = formulas.filter((math) => math.parentElement === line).map((math, index) => {
      const gap = index && !math.classList.contains("continued") ? "\\qquad " : "";
      return gap + math.getAttribute("data-latex");
    });
    return `\\[ ${parts.join(" ")} \\]`;
  });
  return displays.join("\n").replace(/⟦(\w+)⟧/g, (_, track) => toLatexNumber(read(track) ?? "{\\dots}")).replaceAll(
    "−",
    "-",
  );
}
