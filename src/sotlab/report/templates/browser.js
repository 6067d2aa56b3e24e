"use strict";
// Text from models and files only ever goes into text nodes.
for (const root of document.querySelectorAll(".browser")) {
  const view = JSON.parse(root.querySelector("script").textContent);
  const control = (name) => root.querySelector(`[name=${name}]`);
  const distinct = (values) => [...new Set(values)];
  const traces = view.problems.flatMap((problem) => problem.traces);
  const shown = new Set(view.shown_first);
  const OUTCOMES = {
    any: () => true,
    "only left is correct": (left, right) => left.correct === true && right.correct === false,
    "only right is correct": (left, right) => left.correct === false && right.correct === true,
    "both are correct": (left, right) => left.correct === true && right.correct === true,
    "neither is correct": (left, right) => left.correct === false && right.correct === false,
  };
  let matching = [];

  function fill(name, values, chosen) {
    control(name).replaceChildren(...values.map((value) => new Option(value, value)));
    if (values.includes(chosen)) control(name).value = chosen;
  }

  function mark(text, labels) {
    const element = document.createElement("mark");
    element.className = `c${view.labels.indexOf(labels[0]) % 8}`;
    element.title = labels.join(", ");
    element.textContent = text;
    return element;
  }

  const traceOf = (problem, side) => problem?.traces.find((t) => t.model === control(side).value);
  const spansOf = (trace) => trace?.highlights[control("judge").value];

  function passes(problem) {
    const [left, right] = [traceOf(problem, "left"), traceOf(problem, "right")];
    const [group, label] = [control("group").value, control("label").value];
    const words = control("search").value.toLowerCase();
    const holds = (text) => (text ?? "").toLowerCase().includes(words);
    return (
      (group === "any" || problem.group === group) &&
      (label === "any" || (spansOf(left) ?? []).some((span) => span[2] === label)) &&
      OUTCOMES[control("outcome").value](left ?? {}, right ?? {}) &&
      (!words || [problem.id, problem.question, left?.text, right?.text].some(holds))
    );
  }

  function pieces(trace) {
    // Offsets count characters, where JavaScript's strings count UTF-16 units.
    const characters = Array.from(trace.text);
    const spans = (spansOf(trace) ?? []).filter((span) => shown.has(span[2]));
    const edges = spans.flatMap((span) => span.slice(0, 2));
    const cuts = distinct([0, characters.length, ...edges]).sort((a, b) => a - b);
    return cuts.slice(1).map((end, index) => {
      const text = characters.slice(cuts[index], end).join("");
      const over = spans.filter((span) => span[0] <= cuts[index] && end <= span[1]);
      return over.length ? mark(text, over.map((span) => span[2])) : text;
    });
  }

  function draw() {
    const problem = matching[control("problem").selectedIndex];
    root.querySelector(".question").textContent = problem?.question ?? "";
    for (const side of ["left", "right"]) {
      const trace = traceOf(problem, side);
      const unjudged = trace && !spansOf(trace) ? "; no verdict from this judge" : "";
      root.querySelector(`.${side} span`).textContent = trace ? trace.note + unjudged : "no trace";
      root.querySelector(`.${side} pre`).replaceChildren(...(trace ? pieces(trace) : []));
    }
  }

  function filter() {
    matching = view.problems.filter(passes);
    fill("problem", matching.map((problem) => problem.id), control("problem").value);
    root.querySelector(".matches").textContent = `${matching.length} of ${view.problems.length}`;
    draw();
  }

  function step(by) {
    const list = control("problem");
    if (matching.length) list.selectedIndex = (list.selectedIndex + by + list.length) % list.length;
    draw();
  }

  const models = distinct(traces.map((trace) => trace.model));
  fill("left", models, view.sides[0]);
  fill("right", models, view.sides[1]);
  fill("judge", distinct(traces.flatMap((trace) => Object.keys(trace.highlights))));
  fill("group", ["any", ...distinct(view.problems.map((problem) => problem.group))]);
  fill("label", ["any", ...view.labels]);
  fill("outcome", Object.keys(OUTCOMES));
  for (const label of view.labels) {
    const box = Object.assign(document.createElement("input"), { type: "checkbox", value: label });
    box.checked = shown.has(label);
    box.addEventListener("change", () => {
      shown[box.checked ? "add" : "delete"](label);
      draw();
    });
    root.querySelector(".legend").appendChild(document.createElement("label")).append(box, mark(label, [label]));
  }
  for (const name of ["left", "right", "judge", "group", "label", "outcome", "search"]) {
    control(name).addEventListener("input", filter);
  }
  control("problem").addEventListener("input", draw);
  control("previous").addEventListener("click", () => step(-1));
  control("next").addEventListener("click", () => step(1));
  filter();
}
