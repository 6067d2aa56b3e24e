// A probe's readings as colour, on one scale for all three replies.

import { $, figure, tint } from "./dom.js";

let frame;

// Tints each token that has a `reading`. A feature is white at 0, and a vector at the plain reply's median.
export function colourSoon(isFeature) {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(() => colour(isFeature));
}

function colour(isFeature) {
  const readIn = (place) => [...place.querySelectorAll(".token")].filter((span) => span.reading !== undefined);
  const [tokens, plain] = [readIn($("arms")), readIn($("plain"))];
  // Until the plain reply has readings, a vector's scale has no centre.
  $("colour-key").hidden = !(isFeature ? tokens : plain).length;
  if ($("colour-key").hidden) return;
  const centre = isFeature ? 0 : median(plain.map((span) => span.reading));
  const reach = tokens.reduce((most, span) => Math.max(most, Math.abs(span.reading - centre)), 0);
  for (const token of tokens) tint(token, reach && (token.reading - centre) / reach);
  $("ramp").className = isFeature ? "" : "diverging";
  $("lowest").textContent = isFeature ? "0" : figure(centre - reach);
  $("highest").textContent = figure(centre + reach);
  const silent = reach ? "" : "It is 0 at every token.";
  $("centre").textContent = isFeature ? silent : `White is ${figure(centre)}, the plain reply's median.`;
}

function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}
