// Builds MathML from a stored tree. A formula with anything that is not listed here stays as text:
// the rest could hide text, link or style, or would be drawn as something that it is not.
const MATH_ELEMENTS = new Set(
  "math mrow mi mn mo mtext mspace mfrac msqrt mroot msub msup msubsup munder mover munderover mstyle mtable mtr mtd menclose".split(" "),
);
const [MATH_SWITCH, MATH_LENGTH] = [/^(true|false)$/, /^\d(\.\d+)?(em|ex|pt|px)?$/];
const MATH_ATTRIBUTES = new Map([
  ...["accent", "accentunder", "displaystyle", "fence", "largeop", "movablelimits", "separator", "stretchy"].map((name) => [name, MATH_SWITCH]),
  ...["linethickness", "lspace", "rspace", "minsize", "maxsize", "rowspacing"].map((name) => [name, MATH_LENGTH]),
  ["width", /^(\d(\.\d+)?em|negativethinmathspace)$/],
  ["columnspacing", /^(\d(\.\d+)?em ?)+$/],
  ["columnalign", /^(left|center|right)$/],
  ["form", /^(prefix|infix|postfix)$/],
  ["mathvariant", /^(normal|bold|italic)$/],
  ["notation", /^box$/],
  ["scriptlevel", /^[0-2]$/],
]);
const MATH_OPERANDS = { mfrac: 2, mroot: 2, msub: 2, msup: 2, munder: 2, mover: 2, msubsup: 3, munderover: 3 };

function mathOf([tag, attributes, ...children]) {
  if (!MATH_ELEMENTS.has(tag) || children.length !== (MATH_OPERANDS[tag] ?? children.length)) return null;
  // Chromium does not stretch a bar, and a short one over 0.123 would be another number.
  if (["mover", "munder"].includes(tag) && children[1][2] === "\u2015") {
    const barred = mathOf(["mrow", {}, children[0]]);
    barred?.classList.add(`bar-${tag}`);
    return barred;
  }
  const made = document.createElementNS("http://www.w3.org/1998/Math/MathML", tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (!MATH_ATTRIBUTES.get(name)?.test(value)) return null;
    made.setAttribute(name, value);
  }
  const parts = children.map((child) => (typeof child === "string" ? child : mathOf(child)));
  if (parts.includes(null)) return null;
  made.append(...parts);
  return made;
}

// Each formula of the text that can be built, with its place and that of what its delimiters hold.
function formulasIn(text, pattern, trees) {
  return [...text.matchAll(pattern)].flatMap(({ 0: source, index: start }) => {
    const tree = lookUp(trees, source);
    const math = tree && mathOf(tree);
    if (!math) return [];
    const [end, delimiter] = [start + source.length, /^\$[^$]/.test(source) ? 1 : 2];
    const body = source.slice(delimiter, -delimiter);
    const inner = [end - delimiter - body.trimStart().length, start + delimiter + body.trimEnd().length];
    return [{ start, end, inner, math, source }];
  });
}

