// The features that fire on a token that was clicked.

import { ask } from "./api.js";
import { $, chip, count, latestOnly, say } from "./dom.js";
import { featureEntry } from "./entries.js";

const WHERE = { plain: "the plain reply", steered: "the steered reply", random: "the random control" };
const nextRequest = latestOnly();

// `placeOf` gives the server's name for the token at an index. The arrow keys move along too.
export function makeClickable(container, overview, placeOf) {
  if (!overview.saes.length || !overview.can_read) return;
  const tokens = [...container.children];
  const choose = (token) => token && showFiring(token, placeOf(tokens.indexOf(token)));
  container.classList.add("clickable");
  container.tabIndex = 0;
  container.onclick = (event) => getSelection().isCollapsed && choose(event.target.closest(".token"));
  container.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    choose(tokens[tokens.indexOf(container.querySelector(".chosen")) + step]);
  };
}

export function closeFiring() {
  document.querySelector(".token.chosen")?.classList.remove("chosen");
  $("firing").hidden = true;
  return nextRequest();
}

async function showFiring(token, place) {
  const signal = closeFiring();
  token.classList.add("chosen");
  // Where the replies are stacked, it opens under the one that was clicked.
  (token.closest(".arm-box") ?? $("random")).after($("firing"));
  $("firing").hidden = false;
  $("firing-title").replaceChildren("Features at ", chip(token.textContent), `in ${WHERE[place.arm] ?? "the prompt, unsteered"}`);
  $("firing-list").replaceChildren();
  say($("firing-state"), "Reading the text. The first time, this loads a copy of the model", "busy");
  $("firing").scrollIntoView({ block: "nearest" });
  try {
    const found = await ask("firing", { ...place, sae: $("sae").value }, signal);
    $("firing-list").replaceChildren(...found.features.map(featureEntry));
    say($("firing-state"), summary(found, token.classList.contains("pushed")), found.is_sink ? "warning" : "quiet");
  } catch (error) {
    if (!signal.aborted) say($("firing-state"), error.message, "fault");
  }
}

function summary({ active, features, layer, is_sink }, isSteered) {
  return [
    `${count(active, "feature")} ${active === 1 ? "fires" : "fire"} at layer ${layer}.`,
    active > features.length && `These are the strongest ${features.length}.`,
    isSteered && "The token is read with its steering, which can set features off by itself.",
    is_sink && "This is the first token, or one of very large norm. The SAE is not checked on those, so these features may mean nothing.",
  ].filter(Boolean).join(" ");
}
