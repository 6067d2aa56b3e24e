// Draws one text with all that lies over it: labels, search hits, a probe's readings and maths.

// Stored offsets count characters, where JavaScript's strings count UTF-16 units.
function offsetConverter(text) {
  if (!/[\ud800-\udbff]/.test(text)) return (offset) => Math.min(offset, text.length);
  const units = [0];
  for (const character of text) units.push(units.at(-1) + character.length);
  return (offset) => units[offset] ?? text.length;
}

// Orange above zero and blue below. Readings of one sign are shaded from the one nearest to zero.
function readingColour(value, [low, high]) {
  const origin = Math.min(Math.max(0, low), high);
  const share = Math.abs(value - origin) / (Math.max(high - origin, origin - low) || 1);
  return `rgba(${value < 0 ? "31, 120, 209" : "255, 140, 0"}, ${(0.65 * share).toFixed(3)})`;
}

// A stripe under the text for each label, so that labels that overlap are all seen.
function underline(piece, labels, isTinted) {
  const thickness = Math.min(3, 9 / labels.length);
  const stops = labels.map(({ colour }, n) => `${colour} ${n * thickness}px ${(n + 1) * thickness}px`);
  piece.style.backgroundImage = `linear-gradient(${stops})`;
  piece.style.backgroundSize = `100% ${labels.length * thickness}px`;
  piece.style.paddingBottom = `${labels.length * thickness - 1}px`;
  if (isTinted) piece.style.backgroundColor = `${labels[0].colour}22`;
}

// The tokens of a probe. Several may end inside one character, and they share the strongest value.
function tokensOf({ edges, values }, toUnits) {
  const tokens = [];
  let waiting = [];
  for (const [n, value] of values.entries()) {
    waiting.push(value);
    if (edges[n] === edges[n + 1]) continue;
    const strongest = waiting.reduce((a, b) => (Math.abs(b) > Math.abs(a) ? b : a));
    tokens.push({ start: toUnits(edges[n]), end: toUnits(edges[n + 1]), value: strongest });
    waiting = [];
  }
  return tokens;
}

// Fills `holder`, and returns the highlights and the hits, each with the elements that show it.
function drawText(holder, message, look) {
  const { text } = message;
  const toUnits = offsetConverter(text);
  const highlights = [...(message.spans ?? []), ...(lookUp(message.judged, look.judge) ?? [])]
    .filter(([start, end, name]) => start < end && look.shown.has(name))
    .map(([start, end, name]) => ({ start: toUnits(start), end: toUnits(end), label: look.labels.get(name), pieces: [] }));
  const hits = [...(look.search ? text.matchAll(searchPattern(look.search, "g")) : [])].map((match) => {
    return { start: match.index, end: match.index + match[0].length, pieces: [] };
  });
  const readings = lookUp(message.readings, look.probe);
  const tokens = readings ? tokensOf(readings, toUnits) : [];
  const layers = [...highlights, ...hits, ...tokens].sort((a, b) => a.start - b.start);
  // A formula stays as text where something marks only a part of it, or a search has found it.
  const formulas = (look.formulas && !readings ? formulasIn(text, look.formulaPattern, look.formulas) : []).filter(
    ({ start, end, inner: [first, last] }) =>
      !hits.some((hit) => hit.start < end && start < hit.end) &&
      highlights.every((mark) => mark.end <= start || end <= mark.start || (mark.start <= first && last <= mark.end)),
  );
  const formulaAt = new Map(formulas.map((formula) => [formula.start, formula]));
  const edges = [...layers, ...formulas].flatMap(({ start, end }) => [start, end]);
  const cuts = distinct([0, text.length, ...edges]).sort((a, b) => a - b);

  const drawn = document.createDocumentFragment();
  let [start, next, over] = [0, 0, []];
  for (const end of cuts) {
    const formula = formulaAt.get(start);
    if (end <= start || (formula && end < formula.end)) continue;
    while (next < layers.length && layers[next].start < end) over.push(layers[next++]);
    over = over.filter((layer) => layer.end > start);
    drawn.append(drawPiece(text.slice(start, end), formula, over, look));
    start = end;
  }
  holder.replaceChildren(drawn);
  return { highlights: highlights.filter((highlight) => highlight.pieces.length), hits };
}

function drawPiece(text, formula, over, look) {
  const content = formula ? Object.assign(element("span", "formula", formula.math), { title: formula.source }) : text;
  if (!over.length) return content;
  const labels = distinct(over.flatMap((layer) => layer.label ?? [])).sort((a, b) => a.place - b.place);
  const token = over.find((layer) => "value" in layer);
  const isHit = over.some((layer) => layer.pieces && !layer.label);
  const piece = element(labels.length || isHit ? "mark" : "span", "piece", content);
  if (labels.length) underline(piece, labels, !token);
  if (token) piece.style.backgroundColor = readingColour(token.value, look.range);
  piece.classList.toggle("hit", isHit);
  piece.classList.toggle("line-break", text.startsWith("\n"));
  piece.title = [...labels.map((label) => label.name), ...(token ? [`${look.probe}: ${rounded(token.value)}`] : [])].join(", ");
  for (const layer of over) layer.pieces?.push(piece);
  return piece;
}

