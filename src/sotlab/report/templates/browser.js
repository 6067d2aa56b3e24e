// Text from models and files only ever goes into text nodes.
for (const root of document.querySelectorAll(".browser")) {
  const view = JSON.parse(root.querySelector("script").textContent);
  const control = (name) => root.querySelector(`[name=${name}]`);
  const distinct = (values) => [...new Set(values)];
  const readShelf = shelfReader(root.dataset.shelves);
  // An entry is a whole problem, or the card of one that is on a shelf.
  const entries = view.problems.concat(
    view.shelves.flatMap((shelf) => shelf.problems.map((card, slot) => ({ ...card, shelf: shelf.name, slot }))),
  );
  const whole = async (entry) => (entry?.shelf ? (await readShelf(entry.shelf))[entry.slot] : entry);
  const traces = entries.flatMap((entry) => entry.traces);
  const shown = new Set(view.shown_first);
  const LISTED = 200; // A list of thousands would be slow to build and no use to scroll.
  const OUTCOMES = {
    any: () => true,
    "only left is correct": (left, right) => left.correct === true && right.correct === false,
    "only right is correct": (left, right) => left.correct === false && right.correct === true,
    "both are correct": (left, right) => left.correct === true && right.correct === true,
    "neither is correct": (left, right) => left.correct === false && right.correct === false,
  };
  let [matching, place, filterings, drawings, searchFailure] = [[], 0, 0, 0, ""];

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

  function warn(message) {
    Object.assign(root.querySelector(".missing"), { textContent: message, hidden: !message });
  }

  const traceOf = (problem, model) => problem?.traces.find((trace) => trace.model === model);
  const spansOf = (trace) => trace?.highlights[control("judge").value];

  function chosenFilter() {
    const names = ["left", "right", "judge", "group", "label", "outcome"];
    const [left, right, judge, group, label, outcome] = names.map((name) => control(name).value);
    const isAny = (name) => control(name).selectedIndex === 0;
    const [anyGroup, anyLabel] = [isAny("group"), isAny("label")];
    const has = (trace) =>
      trace?.labels?.[judge]?.includes(view.labels.indexOf(label)) ||
      trace?.highlights?.[judge]?.some((span) => span[2] === label);
    return (entry) =>
      (anyGroup || entry.group === group) &&
      (anyLabel || has(traceOf(entry, left))) &&
      OUTCOMES[outcome](traceOf(entry, left) ?? {}, traceOf(entry, right) ?? {});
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

  function drawProblem(problem, otherwise) {
    root.querySelector(".question").textContent = problem?.question ?? "";
    for (const side of ["left", "right"]) {
      const trace = traceOf(problem, control(side).value);
      const unjudged = trace && !spansOf(trace) ? "; no verdict from this judge" : "";
      root.querySelector(`.${side} span`).textContent = trace ? trace.note + unjudged : otherwise;
      root.querySelector(`.${side} pre`).replaceChildren(...(trace ? pieces(trace) : []));
    }
  }

  async function draw() {
    const [own, first] = [++drawings, place - (place % LISTED)];
    fill("problem", matching.slice(first, first + LISTED).map((entry) => entry.id));
    control("problem").selectedIndex = place - first;
    Object.assign(control("place"), { max: matching.length, value: matching.length ? place + 1 : "" });
    warn(searchFailure);
    // The last problem's text must not stand under this one's name while it loads.
    if (matching[place]?.shelf) drawProblem(undefined, "loading");
    try {
      const problem = await whole(matching[place]);
      if (own === drawings) drawProblem(problem, "no trace");
    } catch (error) {
      if (own === drawings) drawProblem(undefined, "not loaded"), warn(error.message);
    }
  }

  function count(note = "") {
    const [some, all] = [matching.length, entries.length].map((n) => n.toLocaleString("en"));
    root.querySelector(".matches").textContent = some === all ? `of ${all}${note}` : `of ${some} that match, out of ${all}${note}`;
  }

  // Matches are shown as they are found, since a search may read hundreds of files.
  async function search(candidates, words, own) {
    const models = [control("left").value, control("right").value];
    const holds = (text) => (text ?? "").toLowerCase().includes(words);
    for (const [done, entry] of candidates.entries()) {
      if (entry.shelf !== candidates[done - 1]?.shelf) {
        count(`; searching, ${Math.floor((100 * done) / candidates.length)}%`);
      }
      const problem = await whole(entry).catch((error) => error);
      if (own !== filterings) return;
      if (problem instanceof Error) {
        searchFailure = `The search stopped early. ${problem.message}`;
        break;
      }
      const texts = models.map((model) => traceOf(problem, model)?.text);
      if ([problem.id, problem.question, ...texts].some(holds) && matching.push(entry) === 1) draw();
    }
    count(searchFailure && "; the search is incomplete");
    draw();
  }

  function filter() {
    const [own, current, words] = [++filterings, matching[place], control("search").value.toLowerCase()];
    const candidates = entries.filter(chosenFilter());
    matching = words ? [] : candidates;
    [place, searchFailure] = [Math.max(0, matching.indexOf(current)), ""];
    count();
    draw();
    if (words) search(candidates, words, own);
  }

  function go(to) {
    place = matching.length ? (to + matching.length) % matching.length : 0;
    draw();
  }

  const models = distinct(traces.map((trace) => trace.model));
  fill("left", models, view.sides[0]);
  fill("right", models, view.sides[1]);
  fill("judge", distinct(traces.flatMap((trace) => Object.keys(trace.highlights ?? trace.labels))));
  fill("group", ["any", ...distinct(entries.map((entry) => entry.group))]);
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
  control("problem").onchange = () => go(place - (place % LISTED) + control("problem").selectedIndex);
  control("place").onchange = () =>
    go(Math.min(Math.max(Math.floor(control("place").valueAsNumber) || 1, 1), matching.length) - 1);
  control("previous").onclick = () => go(place - 1);
  control("next").onclick = () => go(place + 1);
  filter();
}

