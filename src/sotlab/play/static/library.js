// The side panel: searching features, listing vectors, and making one from pairs.

import { ask } from "./api.js";
import { $, count, latestOnly, say } from "./dom.js";
import { featureEntry, vectorEntry } from "./entries.js";
import { steerBy } from "./setting.js";

const TYPING_MILLISECONDS = 200;
const EXAMPLE_PAIRS = `What a wonderful day this is! | What a dreadful day this is.
I love this, it works perfectly. | I hate this, it never works.
We are so happy and grateful. | We are so sad and bitter.
The news filled me with joy. | The news filled me with despair.
Everything is going beautifully! | Everything is going terribly.
It was a delightful, sunny trip. | It was a miserable, gloomy trip.`;

let overview;
const nextSearch = latestOnly();

export function setUpLibrary(given) {
  overview = given;
  const { saes, vectors, chosen } = overview;
  for (const name of ["features", "vectors"]) $(`${name}-tab`).onclick = () => showTab(name);
  showTab(saes.length ? "features" : "vectors");

  $("no-sae").hidden = saes.length > 0;
  $("searching").hidden = !saes.length;
  $("sae").append(...saes.map((sae) => new Option(`${sae.name}: ${count(sae.features, "feature")} at layer ${sae.layer}`, sae.name)));
  $("sae").hidden = saes.length < 2;
  if (saes.length) {
    $("sae").value = chosen?.card.name ?? saes[0].name;
    let timer;
    $("sae").onchange = search;
    $("query").oninput = () => {
      clearTimeout(timer);
      timer = setTimeout(search, TYPING_MILLISECONDS);
    };
    search();
  }

  vectors.forEach(listVector);
  $("pair-fields").disabled = !overview.can_read;
  if (!overview.can_read) say($("making-state"), "This needs activations, which cannot be read here.", "quiet");
  $("example-pairs").onclick = () => {
    $("pairs").value = EXAMPLE_PAIRS;
    $("vector-name").value = "cheer";
  };
  $("making").onsubmit = makeVector;
}

function showTab(shown) {
  for (const name of ["features", "vectors"]) {
    $(name).hidden = name !== shown;
    $(`${name}-tab`).ariaSelected = String(name === shown);
  }
}

async function search() {
  const [signal, query] = [nextSearch(), $("query").value.trim()];
  const sae = overview.saes.find((entry) => entry.name === $("sae").value);
  $("query").placeholder = sae.explained ? "A token, an explanation or a number" : "A token or a feature's number";
  say($("found"), "Searching", "quiet busy");
  try {
    const { features } = await ask("search", { sae: sae.name, query }, signal);
    $("feature-list").replaceChildren(...features.map(featureEntry));
    say($("found"), searchSummary(sae, query, features.length), "quiet");
  } catch (error) {
    if (signal.aborted) return;
    $("feature-list").replaceChildren();
    say($("found"), error.message, "fault");
  }
}

function searchSummary(sae, query, found) {
  const explained = sae.explained ? `The run explained ${sae.explained}.` : "The run explained none.";
  const whole = `${count(sae.features, "feature")} at layer ${sae.layer}. ${explained}`;
  if (!query) return `${whole} Those that it shortlisted come first, each with the tokens on which it peaks.`;
  return found ? `The best matches for “${query}” among ${whole}` : `Nothing matches “${query}” among ${whole} The scanned text may not hold that word.`;
}

function listVector(card) {
  $("no-vectors").hidden = true;
  $("vector-list").append(vectorEntry(card, overview.layers));
}

async function makeVector(event) {
  event.preventDefault();
  $("make").disabled = true;
  say($("making-state"), "Reading the pairs", "busy");
  try {
    const card = await ask("vector", { name: $("vector-name").value, text: $("pairs").value });
    listVector(card);
    const isTested = Object.keys(card.separation).length > 0;
    say($("making-state"), isTested ? "" : "With so few pairs, none could be held out to test the vector.", isTested ? "" : "warning");
    if (overview.layers.length) steerBy(card);
  } catch (error) {
    say($("making-state"), error.message, "fault");
  }
  $("make").disabled = false;
}
