// The list of vectors, and making, editing and removing them.

import { ask } from "./api.js";
import { $, link, say } from "./dom.js";
import { amend, currentDraft, isOnlyInTheBox, setUpDrafts, startDraft } from "./drafts.js";
import { vectorEntry } from "./entries.js";
import { showTab } from "./library.js";
import { offerProbe, sourceOf, steerBy, swapIn, wayBack, withdraw } from "./setting.js";

const EXAMPLE_PAIRS = `What a wonderful day this is! | What a dreadful day this is.
I love this, it works perfectly. | I hate this, it never works.
We are so happy and grateful. | We are so sad and bitter.
The news filled me with joy. | The news filled me with despair.
Everything is going beautifully! | Everything is going terribly.
It was a delightful, sunny trip. | It was a miserable, gloomy trip.`;

let overview;
const listed = new Map(); // Each vector's card and entry, by name.

export function setUpVectors(status) {
  overview = status;
  for (const card of overview.vectors) list(card, overview.vectors.length === 1);
  $("unlisted").textContent = overview.unlisted.join("\n");
  $("pair-fields").disabled = !overview.can_read;
  if (!overview.can_read) say($("making-state"), "This needs activations, which cannot be read here.", "quiet");
  setUpDrafts(labelMake);
  if (currentDraft().text.trim()) showTab("vectors");
  $("example-pairs").onclick = showExample;
  $("making").onsubmit = (event) => {
    event.preventDefault();
    make(edited());
  };
}

// Says something where it is seen, however far the panel is scrolled.
function tell(id, message, kind, action) {
  say($(id), message, kind);
  if (action) $(id).append(" ", action);
  $(id).scrollIntoView({ block: "nearest" });
}

// Only the newest entry is unfolded, so that many are in sight.
function list(card, open = true) {
  for (const details of $("vector-list").querySelectorAll("details")) details.open = false;
  const canEdit = card.has_pairs && overview.can_read;
  const entry = vectorEntry(card, overview.layers, { open, edit: canEdit && (() => edit(card)), remove: () => remove(card) });
  const earlier = listed.get(card.name);
  if (earlier) earlier.entry.replaceWith(entry);
  else $("vector-list").append(entry);
  listed.set(card.name, { card, entry });
  listChanged();
  return entry;
}

function listChanged() {
  $("no-vectors").hidden = listed.size > 0;
  $("vector-count").textContent = listed.size || "";
  if (currentDraft()) labelMake();
}

// The vector that the box would replace. Under another name, its pairs make a second one.
function edited() {
  const { name, editing } = currentDraft();
  const card = listed.get(name)?.card;
  return card && card.digest === editing ? card : undefined;
}

function labelMake() {
  $("make").textContent = edited() ? "Replace vector" : "Make vector";
}

function showExample() {
  const { name, text } = currentDraft();
  const start = (as) => {
    if (isOnlyInTheBox()) return;
    startDraft({ name: as, text: EXAMPLE_PAIRS, savedText: EXAMPLE_PAIRS });
    say($("making-state"));
  };
  if (!text.trim()) start(name && name !== $("vector-name").defaultValue && !listed.has(name) ? name : "cheer");
  else if (text !== EXAMPLE_PAIRS) tell("making-state", "The box holds your pairs.", "warning", link("Set them aside for the example", "", () => start("cheer")));
}

async function make(replaced) {
  const { key, name, text } = currentDraft();
  $("make").disabled = true;
  tell("making-state", "Reading the pairs", "busy");
  try {
    const card = await ask("vector", { name, text, replaces: replaced?.digest });
    $("vector-list").scrollTop = list(card).offsetTop;
    // The user may have gone on to other pairs meanwhile.
    if (currentDraft().key === key) amend({ savedText: text, editing: replaced && card.digest });
    say($("list-state"));
    const back = !replaced && wayBack();
    if (replaced) swapIn(card);
    else if (overview.layers.length) steerBy(card);
    else offerProbe(card);
    const untested = !Object.keys(card.separation).length && "With so few pairs, none could be held out to test the vector.";
    const doubts = [card.caveat, untested].filter(Boolean);
    const outcome = replaced ? `The earlier ${name} is replaced. ${card.outcome}`.trim() : `${name} is made and saved.`;
    const offer = back && link("Steer as before", "Put back the directions and doses that it took the place of", () => (offer.remove(), back()));
    tell("making-state", [outcome, ...doubts].join(" "), doubts.length ? "warning" : "quiet", offer);
  } catch (error) {
    const namesake = listed.get(name)?.card;
    const replace = () => currentDraft().name === name && make(namesake);
    tell("making-state", error.message, "fault", !replaced && namesake?.has_pairs && link("Replace it", "Its pairs stay in their file", replace));
  }
  $("make").disabled = false;
}

async function edit(card) {
  try {
    const { text } = await ask("pairs", sourceOf(card));
    if (isOnlyInTheBox()) throw new Error("This browser cannot keep the pairs in the box. Make their vector, or copy and clear them.");
    const shown = text.replace(/\r\n?/g, "\n"); // As a text area holds it.
    startDraft({ name: card.name, text: shown, savedText: shown, editing: card.digest });
    tell("making-state", `These are the pairs of ${card.name}. Change the name to keep both vectors.`, "quiet");
    $("pairs").focus();
  } catch (error) {
    tell("list-state", error.message, "fault");
  }
}

async function remove(card) {
  const { entry } = listed.get(card.name);
  entry.inert = true;
  try {
    const { outcome } = await ask("remove", sourceOf(card));
    entry.remove();
    listed.delete(card.name);
    listChanged();
    const { places, undo } = withdraw(card);
    const all = new Intl.ListFormat("en").format(["the list", ...places]);
    tell("list-state", `${card.name} is removed from ${all}. ${outcome}`, "warning", link("Undo", "Put it back where it was", () => putBack(card, undo)));
  } catch (error) {
    entry.inert = false;
    tell("list-state", error.message, "fault");
  }
}

async function putBack(removed, undoWithdrawal) {
  say($("list-state"), "Putting it back", "busy");
  try {
    const card = await ask("put-back", sourceOf(removed));
    $("vector-list").scrollTop = list(card).offsetTop;
    undoWithdrawal();
    tell("list-state", `${card.name} is listed again.`, "quiet");
  } catch (error) {
    tell("list-state", error.message, "fault");
  }
}
