// The box of pairs. The browser keeps whatever is typed there until it is saved with a vector.

import { $, count, el, link, say } from "./dom.js";

const PREFIX = "pairs ";

// `editing` is the digest of the vector that the pairs came from. `savedText` is on the disk.
let draft, onChange;

const newKey = () => PREFIX + crypto.randomUUID();
const storedAt = (key) => JSON.parse(localStorage.getItem(key));
const isUnsaved = ({ text, savedText }) => Boolean(text.trim()) && text !== savedText;

const stored = () =>
  Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).map(storedAt).sort((a, b) => b.time - a.time);

export const currentDraft = () => draft;

export function setUpDrafts(changed) {
  onChange = changed;
  const blank = { key: newKey(), name: $("vector-name").value, text: "" };
  open(JSON.parse(sessionStorage.getItem("pairs")) ?? stored()[0] ?? blank);
  $("making").oninput = () => amend({ name: $("vector-name").value, text: $("pairs").value });
  addEventListener("storage", ({ key }) => key?.startsWith(PREFIX) && otherTabWrote());
}

function open(other) {
  draft = other;
  [$("vector-name").value, $("pairs").value] = [draft.name, draft.text];
  amend({});
}

// Fills the box. What was typed there is listed below it.
export const startDraft = (fields) => open({ key: newKey(), ...fields });

// A key that another tab has taken up is left to it, or one tab would remove what the other writes again.
function otherTabWrote() {
  if (!isUnsaved(draft) && storedAt(draft.key)) draft.key = newKey();
  amend({});
}

export function amend(changes) {
  const kept = storedAt(draft.key);
  if (kept && kept.text !== draft.text) draft.key = newKey(); // Another tab has gone on with that one.
  const isRenamed = changes.name !== undefined && changes.name !== draft.name;
  Object.assign(draft, changes);
  try {
    sessionStorage.setItem("pairs", JSON.stringify(draft));
    if (!isUnsaved(draft)) localStorage.removeItem(draft.key);
    else if (isRenamed || storedAt(draft.key)?.text !== draft.text) localStorage.setItem(draft.key, JSON.stringify({ ...draft, time: Date.now() }));
  } catch {
    say($("making-state"), "This browser's storage is full, so it cannot keep these pairs. Make the vector, or copy them.", "fault");
  }
  $("drafts").replaceChildren(...stored().filter(({ key }) => key !== draft.key).map(entry));
  onChange();
}

// Whether filling the box would lose what it holds.
export const isOnlyInTheBox = () => isUnsaved(draft) && storedAt(draft.key)?.text !== draft.text;

function entry(other) {
  const lines = other.text.split("\n").filter((line) => line.trim());
  const discard = () => {
    if (!confirm(`Discard ${count(lines.length, "line")} of pairs, from “${lines[0].slice(0, 60)}”?`)) return;
    localStorage.removeItem(other.key);
    amend({});
  };
  const reopen = () => isOnlyInTheBox() || open(other);
  return el(
    "li",
    { className: "entry" },
    el("div", { className: "entry-head" }, el("b", {}, lines[0]), link("Open", "Put these pairs in the box", reopen), link("Discard", "", discard)),
    el("p", { className: "quiet" }, `${count(lines.length, "line")} that you typed for “${other.name}”, not yet made into a vector`),
  );
}
