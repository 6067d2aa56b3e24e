// The page's keys and buttons, and what it says of the work.
const byId = (id) => document.getElementById(id);
const sentences = sentenceList(byId("pane"), byId("sentences"));
const within = (index, list) => Math.max(0, Math.min(index, list.length - 1));
const KEEPS_SCROLL = Symbol("An action that has scrolled by itself returns this.");
let place = {}; // This tab's trace and sentence.
let isReading = false; // Whether the person has moved, marked or scrolled in this trace. Enter is none of those.
let scrolledTo = 0; // Where the page itself last scrolled to.
let lastSaved; // The work as it stood when it was last saved to a file.
let choiceDrawn;

const begun = () => tracesWhere((versions) => !versions.every(isBlank));
const allWork = () => [store.get("carried"), begun().map((trace) => [trace, versionsOf(trace)])];
const inProgress = () => tracesWhere((versions) => versions.some((version) => !version.finished && !isBlank(version)));
const after = (list, at) => list.find((next) => next > at) ?? list[0];

function say(message, isProblem = false) {
  byId("said").textContent = isProblem ? "" : message;
  Object.assign(byId("problem"), { textContent: isProblem ? message : "", hidden: !isProblem });
}

function drawChoice(versions) {
  const { text, choices } = choiceAmong(versions);
  if (isSame(choiceDrawn, [place.trace, text, choices])) return; // A button that is replaced loses its click.
  choiceDrawn = [place.trace, text, choices];
  const button = (name, label, act) => Object.assign(element("button", "", label), { name, onclick: (event) => event.detail < 2 && perform(act) });
  const buttons = choices.map(([name, label, left]) =>
    button(name, label, () => change(`“${label}” in trace ${place.trace + 1}`, [[keyOf(place.trace), left]], place)),
  );
  const differing = rivalOf(versions) ? differences(versions[0], rivalOf(versions)) : [];
  if (differing.length) buttons.unshift(button("difference", "Next difference", () => moveTo(after(differing, place.sentence))));
  byId("choice").replaceChildren(element("span", "", text), ...buttons);
  byId("choice").hidden = !text;
}

function draw() {
  const versions = versionsOf(place.trace);
  const [done, conflicts] = [tracesWhere((some) => some.some((version) => version.finished)), tracesWhere(hasConflict)];
  const { finished, labeller } = versions[0];
  byId("progress").textContent = `Trace ${place.trace + 1} of ${task.traces.length}${finished ? ", finished" : ""} (${done.length} done)`;
  byId("by").textContent = finished && labeller ? `by ${labeller}` : "";
  Object.assign(byId("conflicts"), { textContent: plural(conflicts.length, "conflict"), hidden: !conflicts.length });
  [byId("undo").disabled, byId("redo").disabled, byId("reopen").disabled] = [!undoable.length, !redoable.length, !finished];
  byId("unkept").hidden = store.isSafe();
  if (document.activeElement !== byId("labeller")) byId("labeller").value = store.get("labeller") ?? "";
  drawChoice(versions);
  sentences.tag(tagsOf(versions));
}

function drawTrace() {
  const question = task.questions[place.trace];
  byId("question").replaceChildren(...sentences.drawnWhole(question, byId("maths").checked));
  byId("question").hidden = !question;
  sentences.open(place.trace, byId("maths").checked);
}

function goTo({ trace, sentence = 0 }) {
  const earlier = place.trace;
  place = { trace: within(trace, task.traces) };
  place.sentence = within(sentence, task.traces[place.trace].sentences);
  if (place.trace !== earlier) {
    isReading = false;
    drawTrace();
  }
}

function moveTo(sentence) {
  goTo({ ...place, sentence });
  isReading = true;
}

function perform(act) {
  const [before, changes] = [place, undoable.length];
  if (!byId("problem").hidden) say("");
  const scrolls = act() !== KEEPS_SCROLL;
  store.set("place", place);
  draw();
  if (place !== before || undoable.length !== changes) sentences.point(place.sentence, scrolls);
  scrolledTo = byId("pane").scrollTop;
}

// With no name typed, the page cannot tell a named person's own correction from a stranger's.
function mayEdit() {
  const [shown] = versionsOf(place.trace);
  if (typedName() || isMine(shown)) return true;
  say(`These labels are ${shown.labeller}'s. Type your name before you change them.`, true);
  return false;
}

function mark(name) {
  isReading = true;
  if (task.traces[place.trace].sentences.length && mayEdit()) toggleLabel(place, name);
}

// It scrolls by less than a screen, so that no sentence is passed unseen.
function turnPage(step) {
  const before = byId("pane").scrollTop;
  byId("pane").scrollBy(0, step * 0.85 * byId("pane").clientHeight);
  const [first, end] = sentences.inView();
  moveTo(byId("pane").scrollTop === before ? step * Infinity : Math.min(first + 1, Math.max(first, end - 1)));
  return KEEPS_SCROLL;
}

// A trace is finished only once all of it has been on screen, and the person has done something in it.
function finish() {
  const number = place.trace + 1;
  if (versionsOf(place.trace)[0].finished) return goTo({ trace: number });
  sentences.noteSeen();
  if (sentences.unseen()) {
    say(`Trace ${number} is not finished: ${plural(sentences.unseen(), "sentence")} had not been on screen. Read on from here.`, true);
    goTo({ ...place, sentence: sentences.firstUnseen() });
    isReading = false;
  } else if (!isReading) {
    say(`Trace ${number} is not finished. Go through it first, with ↓ or a click.`, true);
  } else if (mayEdit()) {
    setFinished(place, true);
    const next = after(tracesWhere(([shown]) => !shown.finished), place.trace);
    say(next === undefined ? "Every trace is finished. Save them to a file." : `Finished trace ${number}.`);
    if (next !== undefined) goTo({ trace: next });
  }
}

function revert(verb, from, to) {
  const last = takeBack(from, to);
  if (!last) return;
  if (last.blocked) return say(`Another tab has changed it since, so this stands: ${last.description}.`, true);
  say(`${verb}: ${last.description}.`);
  if (last.place) goTo(last.place);
  isReading = false;
}

function save() {
  const lines = savedLines();
  if (!lines.length) return say("No trace is finished yet. Press Enter at the end of each.", true);
  const href = URL.createObjectURL(new Blob([lines.join("\n"), "\n"], { type: "application/jsonl" }));
  Object.assign(element("a"), { href, download: task.file }).click();
  const [unfinished, conflicts, repeats] = [inProgress().length, tracesWhere(hasConflict).length, repeatsAmongCarried()];
  if (!unfinished) lastSaved = allWork();
  const notes = [
    `Saved ${plural(lines.length, "row")}.`,
    unfinished && `Not in the file: ${plural(unfinished, "unfinished trace")}.`,
    conflicts && `${plural(conflicts, "conflict")} to settle: the file has each finished version, and an audit takes their mean.`,
    repeats && `Not shown here, and in two versions by one labeller: ${plural(repeats, "trace")}. Delete the older rows from the file, or an audit takes the mean.`,
  ];
  say(notes.filter(Boolean).join(" "));
}

async function load(file) {
  let labels;
  try {
    labels = readLabels(await file.text());
  } catch (error) {
    return say(`${file.name} ${error.message}, so nothing was changed.`, true);
  }
  perform(() => {
    const isNew = !begun().length;
    say(merge(file.name, labels.incoming, labels.rest));
    const next = tracesWhere(hasConflict)[0] ?? (isNew ? tracesWhere(([shown]) => !shown.finished)[0] : undefined);
    if (next !== undefined && next !== place.trace) goTo({ trace: next });
  });
}

const moves = {
  ArrowDown: () => moveTo(place.sentence + 1),
  j: () => moveTo(place.sentence + 1),
  ArrowUp: () => moveTo(place.sentence - 1),
  k: () => moveTo(place.sentence - 1),
  " ": () => turnPage(1),
  PageDown: () => turnPage(1),
  PageUp: () => turnPage(-1),
  Home: () => moveTo(0),
  End: () => moveTo(Infinity),
  ArrowLeft: () => goTo({ trace: place.trace - 1 }),
  ArrowRight: () => goTo({ trace: place.trace + 1 }),
};
// A key that is held does one of these only once.
const commands = {
  ...Object.fromEntries(task.labels.map(({ key, name }) => [key, () => mark(name)])),
  Enter: finish,
  z: () => revert("Undone", undoable, redoable),
  Z: () => revert("Redone", redoable, undoable),
  m: () => byId("maths").click(),
};
const buttons = {
  previous: moves.ArrowLeft,
  next: moves.ArrowRight,
  finish,
  reopen: () => mayEdit() && setFinished(place, false),
  undo: commands.z,
  redo: commands.Z,
  save,
  conflicts: () => goTo({ trace: after(tracesWhere(hasConflict), place.trace) }),
  choose: () => byId("load").click(),
};

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target === byId("labeller")) return ["Enter", "Escape"].includes(key) && !event.isComposing && target.blur();
  const isForControl = (target.matches("button, summary") && key === "Enter") || (target.matches("button, summary, input") && key === " ");
  const isShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && key.toLowerCase() !== "z");
  const act = lookUp(moves, key) ?? lookUp(commands, key);
  if (!act || isForControl || isShortcut) return;
  event.preventDefault();
  if (!event.repeat || lookUp(moves, key)) perform(act);
});
// A clicked control would keep the focus, and take the next Enter.
document.addEventListener("click", (event) => event.detail && event.target.closest("button, summary")?.blur());
for (const [id, act] of Object.entries(buttons)) byId(id).onclick = () => perform(act);
for (const button of document.querySelectorAll("[data-label]")) button.onclick = () => perform(() => mark(button.dataset.label));
byId("sentences").onclick = ({ target }) => target.closest("li") && perform(() => moveTo(target.closest("li").dataset.number - 1));
byId("pane").onscroll = () => {
  isReading ||= byId("pane").scrollTop > scrolledTo;
  sentences.noteSeen();
};
byId("maths").onchange = ({ target }) => (target.blur(), perform(() => (drawTrace(), goTo(place))));
byId("load").onchange = ({ target }) => target.files[0] && load(target.files[0]).finally(() => (target.value = ""));
byId("labeller").oninput = ({ target }) => (store.set("labeller", target.value), draw());
// On focus too, since a name that was being typed when the page closed has signed nothing yet.
byId("labeller").onchange = byId("labeller").onfocus = () => perform(signUnsigned);
addEventListener("storage", () => {
  const outcome = mergeReleasedWork();
  if (outcome) say(outcome);
  draw();
});
addEventListener("beforeunload", (event) => {
  if (begun().length && !store.isSafe() && !isSame(lastSaved, allWork())) event.preventDefault();
});
perform(() => {
  say(mergeReleasedWork());
  goTo(store.get("place") ?? { trace: 0 });
});
