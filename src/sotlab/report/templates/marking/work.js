// The labels of each trace, and the changes to them that can be undone.
// A trace has a list of versions. The first is on screen, and any other came from a file. A version is
// { marks: the labels by sentence, finished, labeller, settled: whether it is meant to stand beside the first }.
const task = JSON.parse(document.getElementById("task").textContent);
const labelNames = task.labels.map((label) => label.name);
const store = browserStore(`sotlab-labels-${task.id}-`);
const ANONYMOUS = "a person";
const BLANK = { marks: {}, finished: false, labeller: "" };
const [undoable, redoable] = [[], []];

// Each trace has a key of its own, so two tabs on two traces cannot overwrite each other.
const keyOf = (trace) => `trace-${trace}`;
const versionsOf = (trace) => (store.get(keyOf(trace))?.length ? store.get(keyOf(trace)) : [BLANK]);
const typedName = () => (store.get("labeller") ?? "").trim();
const labellerOf = (version) => version.labeller || typedName() || ANONYMOUS;
const isSamePerson = (a, b) => labellerOf(a) === labellerOf(b);
const isMine = (version) => isSamePerson(version, BLANK);
const isSame = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const isBlank = (version) => !version.finished && !Object.keys(version.marks).length;
const tracesWhere = (test) => [...task.traces.keys()].filter((trace) => test(versionsOf(trace)));
const plural = (count, noun) => `${counted(count)} ${noun}${count === 1 ? "" : "s"}`;

// Labels are held in the page's order, so that equal marks are equal as JSON.
function withLabels(marks, sentence, labels) {
  const changed = { ...marks, [sentence]: labelNames.filter((name) => labels.includes(name)) };
  if (!labels.length) delete changed[sentence];
  return changed;
}

// `edits` has the new value of each key, and `place` is where the person is taken if they undo it.
function change(description, edits, place) {
  const steps = [...edits].map(([key, after]) => ({ key, before: store.get(key) ?? [], after })).filter(({ before, after }) => !isSame(before, after));
  if (!steps.length) return;
  for (const { key, after } of steps) store.set(key, after);
  undoable.push({ description, steps, place });
  redoable.length = 0;
}

// Undoes the last of `from`. It is `blocked` if that would also take back another tab's work.
function takeBack(from, to) {
  const last = from.pop();
  if (!last) return undefined;
  if (last.steps.some(({ key, after }) => !isSame(store.get(key), after))) return { ...last, blocked: true };
  for (const { key, before } of last.steps) store.set(key, before);
  to.push({ ...last, steps: last.steps.map(({ key, before, after }) => ({ key, before: after, after: before })) });
  return last;
}

// Another person's version is never edited. It is copied, and the copy is not yet finished.
function edited(versions, fields) {
  const [shown, ...others] = versions;
  if (isMine(shown)) return [{ ...shown, ...fields }, ...others];
  return [{ ...BLANK, marks: shown.marks, ...fields }, { ...shown, settled: false }, ...others];
}

function toggleLabel(place, name) {
  const versions = versionsOf(place.trace);
  const had = versions[0].marks[place.sentence] ?? [];
  const labels = had.includes(name) ? had.filter((other) => other !== name) : [...had, name];
  const changed = edited(versions, { marks: withLabels(versions[0].marks, place.sentence, labels) });
  change(`${name} on sentence ${place.sentence + 1} of trace ${place.trace + 1}`, [[keyOf(place.trace), changed]], place);
}

function setFinished(place, finished) {
  const [shown, ...others] = edited(versionsOf(place.trace), { finished });
  const labeller = shown.labeller || (finished ? typedName() : "");
  change(`${finished ? "finishing" : "reopening"} trace ${place.trace + 1}`, [[keyOf(place.trace), [{ ...shown, labeller }, ...others]]], place);
}

// What was finished before a name was typed takes that name, and keeps it if the box changes.
function signUnsigned() {
  const signed = (version) => (version.finished && !version.labeller ? { ...version, labeller: typedName() } : version);
  const traces = tracesWhere((versions) => versions.some((version) => version.finished));
  change(`signing as ${typedName()}`, traces.map((trace) => [keyOf(trace), versionsOf(trace).map(signed)]));
}

