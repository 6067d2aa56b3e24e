// The side panel: its two tabs, and the search among features.

import { ask } from "./api.js";
import { $, count, latestOnly, say } from "./dom.js";
import { featureEntry } from "./entries.js";

const TYPING_MILLISECONDS = 200;

let overview;
const nextSearch = latestOnly();

export function setUpLibrary(given) {
  overview = given;
  const { saes, chosen } = overview;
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
}

export function showTab(shown) {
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
