// A feature or a vector as an entry of a list, with the buttons that put it to use.

import { ask } from "./api.js";
import { $, button, chip, el, figure, filled, link, say, tint } from "./dom.js";
import { addToSum, colourBy, steerBy, titleOf } from "./setting.js";

function head(card) {
  const buttons = [
    button("Steer", "Steer by this alone", () => steerBy(card)),
    button("Add", "Add this to what steers already", () => addToSum(card)),
    button("Colour", "Colour the replies by this", () => colourBy(card)),
  ];
  for (const control of buttons) control.disabled = $("setting-fields").disabled;
  return el("div", { className: "entry-head" }, el("b", {}, titleOf(card)), ...buttons);
}

export function featureEntry(card) {
  const { activation, explanation, max_activation: most, score } = card;
  const tokens = card.top_tokens.map(([text, times]) => chip(text, `The peak of ${times} of its strongest contexts`));
  const scored = score === null ? "not scored" : `held-out score ${score.toFixed(2)}, where chance is 0.50`;
  return el(
    "li",
    { className: "entry" },
    head(card),
    activation && filled(el("div", { className: "strength" }), activation / most),
    activation && el("p", { className: "quiet activation" }, `${figure(activation)} here, and at most ${figure(most)} in the scan`),
    el("p", {}, ...tokens),
    explanation && el("p", {}, explanation, el("span", { className: "quiet" }, ` (model-labelled; ${scored})`)),
    most ? contexts(card) : el("p", { className: "quiet" }, "It never fired in the scan."),
  );
}

function contexts({ name, feature, density, is_candidate }) {
  const place = el("div");
  const summary = `Fires on ${figure(100 * density)}% of tokens${is_candidate ? " · shortlisted" : ""}`;
  const details = el("details", {}, el("summary", {}, summary), place);
  details.ontoggle = async () => {
    if (!details.open || place.childElementCount) return;
    say(place, "Loading its contexts", "busy");
    try {
      const found = await ask("contexts", { name, feature });
      const most = Math.max(...found.contexts.flatMap((context) => context.values));
      say(place);
      place.append(...found.contexts.map((context) => excerpt(context, most)));
      place.append(el("p", { className: "quiet" }, `Where it fires most, in ${found.scanned_on}.`));
      if (found.neuronpedia) place.append(el("a", { href: found.neuronpedia, target: "_blank", rel: "noreferrer" }, "On Neuronpedia"));
    } catch (error) {
      say(place, error.message, "fault");
    }
  };
  return details;
}

function excerpt({ tokens, values }, most) {
  const spans = tokens.map((text, place) => {
    const span = el("span", { title: figure(values[place]) }, text.replaceAll("\n", "↵"));
    tint(span, values[place] / most);
    return span;
  });
  return el("p", { className: "excerpt" }, ...spans);
}

export function vectorEntry(card, steerable, { open, edit, remove }) {
  const { layers } = card;
  const span = layers.length > 1 ? `${layers.length} layers, ${layers[0]} to ${layers.at(-1)}` : `Layer ${layers[0]}`;
  return el(
    "li",
    { className: "entry" },
    head(card),
    el("div", { className: "upkeep" }, edit && link("Edit", "Change its pairs", edit), link("Remove", "Take it off this list", remove)),
    el(
      "details",
      { open },
      el("summary", {}, span),
      el("p", { className: "quiet" }, card.method),
      ...separation(card, steerable),
      el("p", { className: "quiet saved" }, card.path),
    ),
    card.caveat && el("p", { className: "warning" }, card.caveat),
  );
}

// A bar for each layer, of how well it tells apart examples that it was not fitted to.
function separation(card, steerable) {
  const rows = Object.entries(card.separation).filter(([, row]) => "auc" in row);
  if (!rows.length) return [];
  const key = rows.every(([, row]) => "d" in row) ? "d" : "auc";
  const [bestLayer, best] = rows.reduce((a, b) => (b[1][key] > a[1][key] ? b : a));
  const scores = (row) => `AUC ${row.auc.toFixed(2)}${"d" in row ? `, d ${row.d.toFixed(1)}` : ""}`;
  const bars = rows.map(([layer, row]) => {
    const bar = button("", `Layer ${layer}: ${scores(row)}`, () => steerBy(card, Number(layer)));
    bar.disabled = !steerable.includes(Number(layer));
    return filled(bar, best[key] > 0 ? row[key] / best[key] : 0);
  });
  const caption = `Furthest apart at layer ${bestLayer}: ${scores(best)}`;
  return [el("div", { className: "by-layer" }, ...bars), el("p", { className: "quiet" }, caption)];
}
