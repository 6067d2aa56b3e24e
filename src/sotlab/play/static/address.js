// The setting as the page's address. It follows the #, which a browser sends to no server.
// Restoring it only fills in the page: nothing is generated or read.

import { ask } from "./api.js";
import { $, el } from "./dom.js";
import { UNITS, currentCards, isFeature, setCards, startFrom } from "./setting.js";

// Each key of the address, with its field's id and label.
const FIELDS = {
  layer: ["layer", "Layer"],
  in: ["tokens", "Gate: in"],
  at: ["only-at", "Gate: at"],
  listed: ["listed", "Words, or ids"],
  positions: ["window", "Positions"],
  above: ["above", "is above"],
  when_layer: ["when-layer", "Only when: at"],
  control: ["control", "Control"],
  colour_layer: ["probe-layer", "Colour by: read at"],
  temperature: ["temperature", "Temperature"],
  length: ["max-tokens", "Most tokens"],
  sample: ["draw", "Sample"],
  system: ["system", "System prompt"],
  prompt: ["prompt", "Prompt"],
  problems: ["problems", "Problems"],
  words: ["words", "Words to count"],
  prompts: ["prompts", "My own prompts"],
};
// What these start as depends on the model or the run, so the address always says.
const ALWAYS = ["layer", "temperature", "length", "system", "problems"];
const OTHER_KEYS = ["add", "when", "colour", "follow", "afresh"];
const STARTED_WITH = /^(model|weights|(model|sampling)\..+)$/;
const SOURCE = /^(?<name>.*?)(?:\/(?<feature>\d+))?(?:@(?<digest>[0-9a-f]{8}))?$/s;
// Browsers ignore or refuse a page that changes its address too often.
const [MOST_WRITES, WINDOW_MILLISECONDS, LATE_MILLISECONDS] = [40, 10_000, 250];

let overview, usual, lateWrite;
let writes = [];

const inAddress = () => location.hash.slice(1);
const subjectKey = () => `setting ${JSON.stringify([overview.started_with.model, overview.run])}`;

// The address may lag behind fast typing, and a new start's link holds no setting. The tab has it.
function arrivedWith() {
  const { shown, newest } = JSON.parse(sessionStorage.getItem("setting")) ?? {};
  return (!inAddress() || inAddress() === shown ? newest : inAddress()) ?? "";
}

const keepInTab = (newest) => sessionStorage.setItem("setting", JSON.stringify({ shown: inAddress(), newest }));

// At once, since the page may get no further than asking for the link with the token.
const arrived = arrivedWith();
keepInTab(arrived);
// A reload asks for the address as it is at that moment, so the tab must remember that one.
addEventListener("beforeunload", () => clearTimeout(lateWrite));

const nameOf = (card) => `${card.name}${isFeature(card) ? `/${card.feature}` : ""}@${card.digest}`;

function currentAddress() {
  const { picks, when, colour } = currentCards();
  const parameters = new URLSearchParams(picks.map(({ card, dose, unit }) => ["add", `${Number.isFinite(dose) ? dose : ""},${unit},${nameOf(card)}`]));
  if (when) parameters.set("when", nameOf(when));
  if (colour) parameters.set("colour", nameOf(colour));
  for (const [key, [id]] of Object.entries(FIELDS)) {
    if (ALWAYS.includes(key) || $(id).value !== usual[key]) parameters.set(key, $(id).value);
  }
  if (!$("follow").checked) parameters.set("follow", "no");
  for (const [key, value] of Object.entries(overview.started_with)) parameters.set(key, value);
  return String(parameters).replace(/%(2C|2F|3A|40)/g, decodeURIComponent);
}

function show(address) {
  clearTimeout(lateWrite);
  writes = writes.filter((time) => performance.now() - time < WINDOW_MILLISECONDS);
  const write = () => {
    writes.push(performance.now());
    history.replaceState(null, "", `#${address}`);
    keepInTab(address);
  };
  if (address === inAddress()) keepInTab(address);
  else if (writes.length < MOST_WRITES) write();
  else {
    keepInTab(address);
    lateWrite = setTimeout(write, LATE_MILLISECONDS);
  }
}

export function keepAddress() {
  const address = currentAddress();
  $("origin-text").textContent = "";
  show(address);
  try {
    localStorage.setItem(subjectKey(), address); // For the new tab that the next start opens.
  } catch {
    $("origin-text").textContent = "This browser's storage is full, so only this tab and its address hold the setting.";
  }
}

export async function restoreAddress(status) {
  overview = status;
  usual = Object.fromEntries(Object.entries(FIELDS).map(([key, [id]]) => [key, $(id).value]));
  const address = arrived || localStorage.getItem(subjectKey()) || "afresh";
  const parameters = new URLSearchParams(address);
  if (parameters.has("afresh")) return startAfresh();
  const faults = [...(await restoreCards(parameters)), ...restoreFields(parameters), ...differencesOfStart(parameters)];
  setCards(currentCards()); // Which fields apply depends on the others.
  // With a fault the address stays as it came, until the user goes on from what is shown.
  if (faults.length) show(address);
  else keepAddress();
  if (!arrived) $("origin-text").textContent = "This is your last setting.";
  $("unrestored").hidden = !faults.length;
  $("unrestored-list").replaceChildren(...faults.map((text) => el("li", {}, text)));
  $("as-it-came").href = `#${address}`;
  $("as-it-came").onclick = () => address === inAddress() && location.reload();
  $("dismiss").onclick = () => ($("unrestored").hidden = true);
}

function startAfresh() {
  const { chosen, layers } = overview;
  if (chosen && layers.includes(chosen.layer)) {
    startFrom(chosen);
    $("origin-text").textContent = "This is the setting that the run chose.";
  }
  localStorage.removeItem(subjectKey());
  show(currentAddress());
}

function restoreFields(parameters) {
  const faults = [];
  for (const [key, value] of parameters) {
    if (Object.hasOwn(FIELDS, key)) faults.push(restoreField(key, value));
    else if (!OTHER_KEYS.includes(key) && !STARTED_WITH.test(key)) faults.push(`The address has “${key}”, which is no setting.`);
  }
  $("follow").checked = parameters.get("follow") !== "no";
  // What differs must be seen, and a system prompt most of all.
  $("sampling").open = ["temperature", "length", "sample", "system"].some((key) => $(FIELDS[key][0]).value !== usual[key]);
  return faults.filter(Boolean);
}

function restoreField(key, value) {
  const [id, label] = FIELDS[key];
  const field = $(id);
  if (key === "system" && value && overview.takes_raw_text) return "The system prompt is left out, since this model takes raw text.";
  field.value = value;
  if (field.tagName === "TEXTAREA" || field.value === value) return "";
  field.value = usual[key];
  return `“${label}” was ${value}, which cannot be set here. It is ${field.selectedOptions?.[0]?.text || field.value || "empty"}.`;
}

async function restoreCards(parameters) {
  const faults = [];
  const found = async (name, consequence) => {
    try {
      return name === null ? undefined : await cardOf(name);
    } catch (error) {
      faults.push(`${error.message.trim()} ${consequence}`);
    }
  };
  const picks = [];
  for (const term of parameters.getAll("add")) {
    const [dose, unit = "", ...name] = term.split(",");
    const fits = Object.hasOwn(UNITS, unit) && Number.isFinite(Number(dose));
    const card = fits && (await found(name.join(","), `It is not added, and its dose was ${dose} ${UNITS[unit].label}.`));
    if (!fits || (card && unit === "max_activation" && !isFeature(card))) faults.push(`“${term}” is no dose, unit and direction, so it is not added.`);
    else if (card) picks.push({ card, unit, dose: dose === "" ? NaN : Number(dose) });
  }
  const when = await found(parameters.get("when"), "It was the probe of “Only when”, which is set to always.");
  const colour = await found(parameters.get("colour"), "It coloured the replies, and nothing does.");
  setCards({ picks, when, colour });
  return faults;
}

// A digest tells a direction from any other of its name, and finds a vector that was renamed.
async function cardOf(text) {
  const { name, feature, digest } = SOURCE.exec(text).groups;
  if (feature) {
    return ask("feature", { name, feature: Number(feature), digest }).catch((error) => {
      throw new Error(`Feature ${feature} is not here. ${error.message}`);
    });
  }
  const namesake = overview.vectors.find((card) => card.name === name);
  if (namesake && (!digest || namesake.digest === digest)) return namesake;
  const renamed = overview.vectors.find((card) => card.digest === digest);
  if (renamed) return renamed;
  throw new Error(namesake ? `The vector ${name} has changed.` : `The vector ${name} is not here.`);
}

function differencesOfStart(parameters) {
  if (!parameters.has("model")) return [];
  const now = new Map(Object.entries(overview.started_with));
  const keys = new Set([...now.keys(), ...[...parameters.keys()].filter((key) => STARTED_WITH.test(key))]);
  const differing = [...keys].filter((key) => (parameters.get(key) ?? undefined) !== now.get(key));
  return differing.flatMap((key) => {
    if (key === "weights") return differing.includes("model") ? [] : "The model's weights are not the same.";
    if (key === "model") return `The model was ${parameters.get(key)}, and this is ${now.get(key)}.`;
    const said = (value) => (value ? `${key}=${value}` : `no ${key}`);
    return `\`sotlab play\` was started with ${said(parameters.get(key))}, and this time with ${said(now.get(key))}.`;
  });
}
