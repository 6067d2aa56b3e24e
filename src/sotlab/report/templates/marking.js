"use strict";
// Marking sentences. Every change goes to the browser's storage at once.
const byId = (id) => document.getElementById(id);
const task = JSON.parse(byId("task").textContent);
const names = task.labels.map((label) => label.name);
const storageKey = `sotlab-marks-${task.id}`;
// `marks` has the labels by trace and sentence, and `finished` is by trace.
let work = { trace: 0, sentence: 0, labeller: "", marks: {}, finished: {} };

function complain(message) {
  byId("problem").hidden = !message;
  byId("problem").textContent = message;
}

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    complain("This browser cannot keep your work. Save to a file before you reload or close the page.");
  }
}

function recall() {
  withStorage((storage) => (work = JSON.parse(storage.getItem(storageKey)) ?? work));
  byId("labeller").value = work.labeller;
  draw();
}

function change(edit) {
  edit();
  withStorage((storage) => storage.setItem(storageKey, JSON.stringify(work)));
  draw();
}

function draw() {
  const done = Object.keys(work.finished).length;
  const state = work.finished[work.trace] ? ", finished" : "";
  byId("progress").textContent = `Trace ${work.trace + 1} of ${task.traces.length}${state} (${done} done)`;
  const items = task.traces[work.trace].sentences.map(([, , text], index) => {
    const item = document.createElement("li");
    item.textContent = text;
    item.ariaCurrent = index === work.sentence;
    item.onclick = () => change(() => (work.sentence = index));
    for (const name of work.marks[work.trace]?.[index] ?? []) {
      const mark = item.appendChild(document.createElement("mark"));
      mark.textContent = name;
      mark.style.setProperty("--label", task.labels[names.indexOf(name)]?.colour);
    }
    return item;
  });
  byId("sentences").replaceChildren(...items);
  items[work.sentence]?.scrollIntoView({ block: "nearest" });
}

const within = (index, list) => Math.max(0, Math.min(index, list.length - 1));

function moveSentence(step) {
  work.sentence = within(work.sentence + step, task.traces[work.trace].sentences);
}

function moveTrace(step) {
  Object.assign(work, { trace: within(work.trace + step, task.traces), sentence: 0 });
}

function finish() {
  work.finished[work.trace] = true;
  moveTrace(1);
}

function toggle(name) {
  if (!task.traces[work.trace].sentences.length) return;
  const marks = (work.marks[work.trace] ??= {});
  const had = marks[work.sentence] ?? [];
  marks[work.sentence] = had.includes(name) ? had.filter((other) => other !== name) : [...had, name];
}

function savedRow(index) {
  const { row, sentences } = task.traces[index];
  const spans = Object.entries(work.marks[index] ?? {}).flatMap(([sentence, labels]) =>
    labels.map((label) => ({ start: sentences[sentence][0], end: sentences[sentence][1], label })),
  );
  const counts = Object.fromEntries(names.map((name) => [name, spans.filter((s) => s.label === name).length]));
  return JSON.stringify({ ...row, labeller: work.labeller.trim() || "a person", counts, spans }) + "\n";
}

function save() {
  const rows = Object.keys(work.finished).map(savedRow);
  if (!rows.length) return complain("No trace is finished yet. Press Enter at the end of each.");
  complain("");
  const href = URL.createObjectURL(new Blob(rows, { type: "application/jsonl" }));
  Object.assign(document.createElement("a"), { href, download: task.file }).click();
}

async function load(file) {
  const marks = {};
  try {
    for (const row of (await file.text()).trim().split("\n").map((line) => JSON.parse(line))) {
      const index = task.traces.findIndex((trace) => trace.row.id === row.id && trace.row.text === row.text);
      marks[index] = {};
      for (const { start, label } of row.spans) {
        const sentence = task.traces[index].sentences.findIndex(([first]) => first === start);
        if (sentence < 0 || !names.includes(label)) throw new Error(label);
        (marks[index][sentence] ??= []).push(label);
      }
      if (index < 0) throw new Error(row.id);
    }
  } catch {
    return complain(`${file.name} was not saved from this sample, so nothing was changed.`);
  }
  complain("");
  // A trace that is finished here is the later work.
  change(() => {
    for (const index of Object.keys(marks).filter((index) => !work.finished[index])) {
      work.marks[index] = marks[index];
      work.finished[index] = true;
    }
  });
}

const actions = {
  ...Object.fromEntries(task.labels.map(({ key, name }) => [key, () => toggle(name)])),
  ArrowDown: () => moveSentence(1),
  j: () => moveSentence(1),
  ArrowUp: () => moveSentence(-1),
  k: () => moveSentence(-1),
  ArrowLeft: () => moveTrace(-1),
  ArrowRight: () => moveTrace(1),
  Enter: finish,
};

document.addEventListener("keydown", (event) => {
  const isForControl = event.target.matches("input") || (event.target.matches("button") && event.key === "Enter");
  if (!Object.hasOwn(actions, event.key) || isForControl || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!(event.repeat && event.key === "Enter")) change(actions[event.key]);
});
// A clicked button would keep the focus, and take the next Enter.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
for (const button of document.querySelectorAll("[data-label]")) {
  button.onclick = () => change(() => toggle(button.dataset.label));
}
byId("previous").onclick = () => change(actions.ArrowLeft);
byId("next").onclick = () => change(actions.ArrowRight);
byId("finish").onclick = () => change(finish);
byId("save").onclick = save;
byId("load").onchange = (event) => event.target.files[0] && load(event.target.files[0]).then(() => event.target.blur());
byId("labeller").oninput = (event) => change(() => (work.labeller = event.target.value));
window.addEventListener("storage", recall); // The same page, open in another tab.
recall();
