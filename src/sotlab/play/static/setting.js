// The setting: which directions are added, at what doses, layer and gate, and what colours the replies.

import { $, el, link } from "./dom.js";

export const UNITS = {
  residual: { label: "× residual norm", usual: 0.5, reach: 2 },
  max_activation: { label: "× max activation", usual: 2, reach: 10 },
  raw: { label: "× the raw vector", usual: 1, reach: 10 },
  norm: { label: "in length", usual: 10, reach: 200 },
};

const PROBE_LISTS = { when: "“Only when”", probe: "“Colour by”" };

let overview, onChange;
let picks = [];
const probes = new Map(); // Cards by title: all that the replies can be coloured or gated by.

export const isFeature = (card) => card.feature !== undefined;
export const sourceOf = ({ name, feature, digest }) => ({ name, feature, digest });
const layer = () => Number($("layer").value);

export function titleOf(card) {
  if (!isFeature(card)) return card.name;
  return `Feature ${card.feature}${overview.saes.length > 1 ? ` of ${card.name}` : ""}`;
}

export function setUpSetting(status, changed) {
  [overview, onChange] = [status, changed];
  const { layers } = overview;
  $("layer").append(...layers.map((number) => new Option(number)));
  $("layer").value = layers[Math.floor(layers.length / 2)];
  $("probe-layer").append(new Option("automatic", ""), ...layers.map((number) => new Option(`layer ${number}`, number)));
  $("probe").append(new Option("nothing", ""));
  $("when").append(new Option("always", ""));
  $("when-layer").append(new Option("the steered layer", ""), ...layers.map((number) => new Option(`layer ${number}`, number)));
  overview.vectors.forEach(offerProbe);
  $("setting-fields").disabled = !layers.length;
  $("setting").onchange = update;
  $("setting").onsubmit = (event) => event.preventDefault();
  drawPicks();
  showWhatApplies();
}

// Starts from what a run chose.
export function startFrom({ card, dose, unit, layer, gate, when }) {
  $("layer").value = layer;
  $("tokens").value = gate.tokens;
  const isListed = Array.isArray(gate.only_at);
  $("only-at").value = isListed ? "listed" : (gate.only_at ?? "");
  $("listed").value = isListed ? gate.only_at.map((id) => `#${id}`).join(" ") : "";
  $("window").value = gate.window?.map((edge) => edge ?? "").join(":") ?? "";
  if (when) $("when-layer").value = when.layers[0];
  setCards({ picks: [{ card, dose, unit }], colour: card, when });
}

// The features and vectors that the setting uses.
export const currentCards = () => ({ picks, colour: probes.get($("probe").value), when: probes.get($("when").value) });

// Sets them, without generating.
export function setCards(cards) {
  picks = cards.picks;
  for (const pick of picks) offerProbe(pick.card);
  $("probe").value = cards.colour ? offerProbe(cards.colour) : "";
  $("when").value = cards.when ? offerProbe(cards.when) : "";
  drawPicks();
  showWhatApplies();
}

// Puts an edited vector wherever the one of its name was.
export function swapIn(card) {
  for (const pick of picks) if (titleOf(pick.card) === titleOf(card)) pick.card = card;
  offerProbe(card);
  update();
}

// Takes a vector out of the setting. Returns the labels of the places where it was, and how to undo that.
export function withdraw(card) {
  const title = titleOf(card);
  const position = picks.findIndex((pick) => titleOf(pick.card) === title);
  const dropped = position < 0 ? [] : picks.splice(position, 1);
  const lists = Object.keys(PROBE_LISTS).filter((id) => $(id).value === title);
  probes.delete(title);
  for (const id of Object.keys(PROBE_LISTS)) [...$(id).options].find((option) => option.value === title).remove();
  drawPicks();
  update();
  const undo = () => {
    picks.splice(position, 0, ...dropped);
    offerProbe(card);
    for (const id of lists) $(id).value ||= title; // A choice that was made since stands.
    drawPicks();
    update();
  };
  return { places: [...dropped.map(() => "the steering"), ...lists.map((id) => PROBE_LISTS[id])], undo };
}

// A function that returns to the present directions, doses, layer and colour, if anything steers.
export function wayBack() {
  if (!picks.length) return undefined;
  const [earlier, at, colour] = [[...picks], layer(), $("probe").value];
  return () => {
    // A vector may have been replaced or removed since.
    picks = earlier.map((pick) => ({ ...pick, card: probes.get(titleOf(pick.card)) })).filter(({ card }) => card);
    $("layer").value = at;
    $("probe").value = probes.has(colour) ? colour : "";
    drawPicks();
    update();
  };
}

// Steers by this direction alone, at `at` or else at a layer that it suits.
export function steerBy(card, at) {
  const wasColouredByPick = !$("probe").value || picks.some((pick) => titleOf(pick.card) === $("probe").value);
  const same = picks.find((pick) => titleOf(pick.card) === titleOf(card));
  const suited = (isFeature(card) ? [card.layer] : card.layers).filter((number) => overview.layers.includes(number));
  const wanted = at ?? (suited.includes(layer()) ? layer() : suited[Math.floor(suited.length / 2)]);
  if (wanted !== undefined) $("layer").value = wanted;
  picks = [same ?? newPick(card)];
  const title = offerProbe(card);
  if (wasColouredByPick && suited.length) $("probe").value = title;
  drawPicks();
  update();
}

export function addToSum(card) {
  if (!picks.length) return steerBy(card);
  if (!picks.some((pick) => titleOf(pick.card) === titleOf(card))) picks.push(newPick(card));
  offerProbe(card);
  drawPicks();
  update();
}

export function colourBy(card) {
  $("probe").value = offerProbe(card);
  update();
}

function newPick(card) {
  const knowsNorm = overview.can_read || (isFeature(card) ? card.layer === layer() : card.calibrated.includes(layer()));
  const unit = knowsNorm ? "residual" : "raw";
  return { card, unit, dose: UNITS[unit].usual };
}

export function offerProbe(card) {
  const title = titleOf(card);
  if (!probes.has(title)) for (const id of Object.keys(PROBE_LISTS)) $(id).append(new Option(title, title));
  probes.set(title, card);
  return title;
}

function update() {
  showWhatApplies();
  onChange();
}

function showWhatApplies() {
  const probed = probes.get($("probe").value);
  $("listed-field").hidden = $("only-at").value !== "listed";
  $("probe-layer-field").hidden = !probed || isFeature(probed);
  const gating = probes.get($("when").value);
  $("above-field").hidden = $("control-field").hidden = $("above").disabled = !gating;
  $("when-layer-field").hidden = !gating || isFeature(gating);
  $("picks").querySelectorAll(".aside").forEach((aside, place) => {
    const { card } = picks[place];
    aside.hidden = !isFeature(card) || card.layer === layer();
    aside.textContent = `It belongs to layer ${card.layer}, and may mean something else at layer ${layer()}.`;
  });
}

function drawPicks() {
  $("no-picks").hidden = picks.length > 0;
  $("picks").replaceChildren(...picks.map(pickRow));
}

function pickRow(pick) {
  const title = titleOf(pick.card);
  const slider = el("input", { type: "range", ariaLabel: `Dose of ${title}, as a slider` });
  const dose = el("input", { type: "number", step: "any", required: true, className: "dose", ariaLabel: `Dose of ${title}` });
  const unit = el("select", { className: "unit", ariaLabel: `Unit of ${title}` });
  for (const [name, { label }] of Object.entries(UNITS)) {
    if (name !== "max_activation" || isFeature(pick.card)) unit.append(new Option(label, name, false, name === pick.unit));
  }
  const fitSlider = () => {
    const reach = Math.max(UNITS[pick.unit].reach, Math.ceil(Math.abs(pick.dose) || 0));
    Object.assign(slider, { min: -reach, max: reach, step: reach / 40, value: pick.dose });
  };
  slider.oninput = () => (pick.dose = dose.value = Number(slider.value));
  dose.oninput = () => {
    pick.dose = dose.valueAsNumber;
    if (Number.isFinite(pick.dose)) fitSlider();
  };
  unit.onchange = () => {
    // The same number in another unit may be a hundred times the push.
    Object.assign(pick, { unit: unit.value, dose: UNITS[unit.value].usual });
    dose.value = pick.dose;
    fitSlider();
  };
  const remove = link("Remove", "", () => {
    picks = picks.filter((other) => other !== pick);
    drawPicks();
    update();
  });
  if (Number.isFinite(pick.dose)) dose.value = pick.dose;
  fitSlider();
  return el("div", { className: "pick" }, el("b", { title }, title), slider, dose, unit, remove, el("p", { className: "aside" }));
}

function gate() {
  const listed = $("listed").value.split(/\s+/).filter(Boolean).map((word) => (/^#\d+$/.test(word) ? Number(word.slice(1)) : word));
  const [start, stop] = $("window").value.split(":");
  return {
    tokens: $("tokens").value,
    only_at: $("only-at").value === "listed" ? listed : $("only-at").value || null,
    window: start || stop ? [Number(start), stop ? Number(stop) : null] : null,
  };
}

function condition() {
  const [card, at] = [probes.get($("when").value), $("when-layer").value];
  if (!card) return null;
  return { ...sourceOf(card), layer: at && !isFeature(card) ? Number(at) : null, above: $("above").valueAsNumber };
}

export const currentControl = () => ($("when").value ? $("control").value : "direction");

export const currentSetting = () => ({
  directions: picks.map(({ card, dose, unit }) => ({ ...sourceOf(card), dose, unit })),
  layer: layer(),
  gate: gate(),
  when: condition(),
  system: $("system").value,
  temperature: $("temperature").valueAsNumber,
  max_tokens: $("max-tokens").valueAsNumber,
});

export function currentProbe() {
  const [card, at] = [probes.get($("probe").value), $("probe-layer").value];
  if (!card) return null;
  if (isFeature(card)) return sourceOf(card);
  // At the steered layer, a probe mostly reads back what was added. So that is the last resort.
  const before = layer() - 1;
  const usual = card.layers.includes(before) && overview.layers.includes(before) ? before : layer();
  return { ...sourceOf(card), layer: at ? Number(at) : usual };
}

// Points at the first field of the setting that is not filled in rightly, if there is one.
export function isFilledIn() {
  $("listed").required = $("only-at").value === "listed";
  const wrong = document.querySelector("#setting input:invalid, #sampling input:invalid");
  if (wrong?.closest("#sampling")) $("sampling").open = true;
  wrong?.reportValidity();
  return !wrong;
}
