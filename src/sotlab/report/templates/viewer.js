// One viewer: its filters, the entry on screen, the place in it, and the address that holds all three.
function startViewer(root, name) {
  const LISTED = 200; // A list of thousands would be slow to build and no use to scroll.
  const view = JSON.parse(root.querySelector("script").textContent);
  const control = (key) => root.querySelector(`[name="${key}"]`);
  const part = (className) => root.querySelector(`.${className}`);
  const cards = view.shelves.flatMap((shelf) =>
    shelf.cards.map(([id, facets, transcripts], slot) => ({ id, facets, transcripts, shelf: shelf.name, slot })),
  );
  const held = { entries: view.entries, formulas: async () => view.formulas };
  const readShelf = shelfReader(view.folder);
  const shelfOf = async (card) => (card.shelf ? readShelf(card.shelf) : held);
  const names = view.sides.length ? distinct([...cards.flatMap((card) => card.transcripts.map(([name]) => name)), ...view.sides]) : [];
  const controls = new Map(view.controls);
  const labels = new Map(view.labels.map((label, place) => [label.name, { ...label, place }]));
  const shownFirst = view.labels.filter((label) => label.shown).map((label) => label.name);
  const formulaPattern = new RegExp(view.formulaPattern, "g");
  const selects = new Map();
  const switches = new Map();

  let sides = [...view.sides];
  let [matching, current, columns, stops] = [[], undefined, [], { hits: [], highlights: [] }];
  let onScreen; // The entry that `current` is the card of, once it has loaded.
  let spot; // [column, message, offset]
  let steps = []; // In a maze, by column.
  let [filterings, drawings, searchState, problems] = [0, 0, "", {}];
  let isLinked = false; // Only a viewer that the reader has used, or was sent to, takes the address.

  const chosen = () => new Map([...selects].map(([key, select]) => [key, select.value]));
  const shown = () => [...switches].filter(([, box]) => box.checked).map(([label]) => label);
  const differs = (a, b) => JSON.stringify(a) !== JSON.stringify(b);

  function warn(kind, message) {
    problems[kind] = message;
    const text = Object.values(problems).filter(Boolean).join(" ");
    Object.assign(part("missing"), { textContent: text, hidden: !text });
  }

  // ---- The address

  function writeAddress() {
    if (!isLinked) return;
    const address = new URLSearchParams({ viewer: name });
    if (current) address.set("at", current.id);
    for (const [key, select] of selects) if (select.selectedIndex) address.set(key, select.value);
    if (control("search").value) address.set("search", control("search").value);
    if (differs(sides, view.sides)) for (const side of sides) address.append("side", side);
    if (differs(shown(), shownFirst)) for (const label of shown().length ? shown() : [""]) address.append("show", label);
    if (!control("maths").checked) address.set("maths", "raw");
    if (spot) address.set("spot", spot.join("."));
    if (steps.length) address.set("steps", steps.join("."));
    history.replaceState(null, "", `#${address}`);
  }

  function openAddress(address) {
    const lacking = [];
    const known = (value, values) => values.includes(value) || (lacking.push(value), false);
    const numbers = (key) => address.get(key)?.split(".").map((part) => (/^\d+$/.test(part) ? Number(part) : undefined));
    for (const [key, select] of selects) {
      const values = [...select.options].map((option) => option.value);
      select.selectedIndex = address.has(key) && known(address.get(key), values) ? values.indexOf(address.get(key)) : 0;
    }
    sides = view.sides.map((side, n) => {
      const given = address.getAll("side")[n];
      return given !== undefined && known(given, names) ? given : side;
    });
    const wanted = address.has("show") ? address.getAll("show") : [...shownFirst, address.get("label")];
    for (const [label, box] of switches) box.checked = wanted.includes(label);
    control("search").value = address.get("search") ?? "";
    control("maths").checked = address.get("maths") !== "raw";
    current = cards.find((card) => card.id === address.get("at"));
    if (address.has("at") && !current) lacking.push(address.get("at"));
    [spot, steps, isLinked] = [current && numbers("spot"), (current && numbers("steps")) ?? [], true];
    warn("link", lacking.length ? `The link names “${lacking.join("”, “")}”, which this report does not have. This is not what was linked to.` : "");
    return filter(current);
  }

  // ---- Drawing

  function sidePicker(n) {
    const picker = fillSelect(Object.assign(element("select"), { name: `side-${n}`, ariaLabel: `Column ${n + 1}` }), names, sides[n]);
    picker.oninput = async () => {
      sides[n] = picker.value;
      if (n === 0 && sides.length > 1) sides[1] = controls.get(sides[0]) ?? sides[1];
      spot = undefined;
      await filter();
      control(picker.name).focus({ preventScroll: true });
    };
    const isControl = n > 0 && controls.get(sides[0]) === sides[n];
    return element("span", "picker", picker, isControl && element("span", "outcome control", "control"));
  }

  function drawEntry(entry, formulas, otherwise) {
    onScreen = entry;
    const search = control("search").value;
    const probe = chosen().get("probe");
    const look = { labels, formulaPattern, search, probe, judge: chosen().get("judge") ?? view.judges[0], shown: new Set(shown()) };
    Object.assign(look, { formulas: control("maths").checked && formulas, range: entry && probe && rangeOf(entry, probe) });
    const absent = { messages: [], note: otherwise };
    const transcripts = sides.length
      ? sides.map((side) => entry?.transcripts.find((transcript) => transcript.name === side) ?? absent)
      : (entry?.transcripts ?? [absent]);
    columns = transcripts.map((transcript, n) =>
      drawColumn(sides.length ? sidePicker(n) : element("b", "", transcript.name), transcript, look, (step) => {
        steps[n] = step;
        columns[n].showStep(step, true);
        writeAddress();
      }),
    );
    const prompt = { ...drawText(part("prompt"), { text: entry?.prompt ?? "" }, look), pane: part("prompt") };
    part("prompt").hidden = !entry?.prompt;
    part("columns").replaceChildren(...columns.map((column) => column.root));
    for (const [n, column] of columns.entries()) {
      column.showStep?.(Math.min(steps[n] ?? Infinity, column.messages.length), steps[n] !== undefined);
    }
    for (const kind of ["hits", "highlights"]) {
      // The prompt counts as column 0.
      stops[kind] = [prompt, ...columns].flatMap((column, n) =>
        column[kind].map((stop) => ({ ...stop, pane: column.pane, spot: [n, ...(stop.spot ?? [0, stop.start])] })),
      );
      part(`to-${kind}`).hidden = !stops[kind].length;
    }
    part("spot").textContent = "";
    drawKey(part("meanings"), transcripts, columns, look, view);
  }

  function drawPlace() {
    const place = matching.indexOf(current);
    const first = Math.max(0, place - (place % LISTED));
    const listed = place < 0 && current ? [current] : matching.slice(first, first + LISTED);
    fillSelect(control("entry"), listed.map((card) => card.id), current?.id);
    Object.assign(control("place"), { max: matching.length, value: place < 0 ? "" : place + 1 });
    const [some, all] = [matching.length, cards.length].map(counted);
    part("matches").textContent = (some === all ? `of ${all}` : `of ${some} that match, out of ${all}`) + searchState;
  }

  // With `keepsScroll`, the same entry is drawn in another way, and stays where it was being read.
  async function draw(keepsScroll = false) {
    const [drawing, card] = [++drawings, current];
    const scrolled = columns.map(({ pane }) => pane.scrollTop / pane.scrollHeight);
    drawPlace();
    writeAddress();
    warn("entry", "");
    // The last entry's text must not stand under this one's name while it loads.
    if (!card || (card.shelf && card.id !== onScreen?.id)) drawEntry(undefined, null, card ? "loading" : "nothing to show");
    if (!card) return;
    let shelf, formulas;
    try {
      shelf = await shelfOf(card);
      formulas = await shelf.formulas();
    } catch (error) {
      if (drawing === drawings) drawEntry(undefined, null, "not loaded"), warn("entry", error.message);
      return;
    }
    if (drawing !== drawings) return;
    drawEntry(shelf.entries[card.slot], formulas, "no transcript");
    if (keepsScroll) columns.forEach(({ pane }, n) => (pane.scrollTop = scrolled[n] * pane.scrollHeight));
    else showFirstStop();
  }

  // ---- Moving inside an entry

  const order = (a, b) => a.map((value, n) => value - b[n]).find((gap) => gap !== 0) ?? 0;

  // The place that a link names, or else the first thing that the search or the filter found.
  function showFirstStop() {
    const [hit, highlight] = [stops.hits, stops.highlights].map((list) => spot && list.find((stop) => order(stop.spot, spot) === 0));
    const message = spot && columns[spot[0] - 1]?.messages[spot[1]];
    const labelled = stops.highlights.find((stop) => stop.label.name === chosen().get("label"));
    if (hit || highlight) showStop(hit || highlight);
    else if (message) showMessage(columns[spot[0] - 1].pane, message.root);
    else if (stops.hits.length || labelled) showStop(stops.hits[0] ?? labelled);
  }

  function makeCurrent(pieces) {
    for (const piece of root.querySelectorAll(".current")) piece.classList.remove("current");
    for (const piece of pieces) piece.classList.add("current");
  }

  function showMessage(pane, message) {
    makeCurrent([message]);
    scrollPaneTo(pane, message);
  }

  function showStop(stop, scrolls = true) {
    spot = stop.spot;
    makeCurrent(stop.pieces);
    if (scrolls) scrollPaneTo(stop.pane, stop.pieces[0]);
    const all = stop.label ? stops.highlights : stops.hits;
    const here = stop.label ? distinct(all.filter((other) => other.pieces.includes(stop.pieces[0])).map((other) => other.label)) : [];
    const meanings = here.flatMap((label) => [" ", chip(label), ` ${label.definition}`]);
    part("spot").replaceChildren(`${stop.label ? "Highlight" : "Hit"} ${all.indexOf(stop) + 1} of ${all.length}.`, ...meanings);
    writeAddress();
  }

  function jump(kind, forwards) {
    const all = forwards ? stops[kind] : stops[kind].toReversed();
    const stop = all.find((next) => !spot || Math.sign(order(next.spot, spot)) === (forwards ? 1 : -1)) ?? all[0];
    if (!stop) return;
    showStop(stop);
    stop.pane.scrollIntoView({ block: "nearest" });
  }

  // A click or a tap names what is under it, and makes it the place that the address holds.
  function point({ target }) {
    const piece = target.closest(".piece, .chip");
    const stop = [...stops.highlights, ...stops.hits].findLast(({ pieces }) => pieces.includes(piece));
    const column = columns.findIndex(({ pane }) => pane.contains(target));
    const message = columns[column]?.messages.findIndex(({ root }) => root.contains(target));
    if (stop) showStop(stop, false);
    else if (message >= 0) {
      spot = [column + 1, message, 0];
      makeCurrent(columns[column].messages.length > 1 ? [target.closest(".message")] : []);
      part("spot").textContent = "";
      writeAddress();
    }
    if (piece?.matches(".piece") && (!stop || chosen().get("probe"))) part("spot").append(` ${piece.title}`);
  }

  // ---- Filtering, and moving between entries

  function turnTo(card) {
    if (card !== current) [current, spot, steps] = [card, undefined, []];
    return draw();
  }

  function go(place) {
    warn("link", "");
    if (matching.length) turnTo(matching.at(place % matching.length));
  }

  // Matches are counted as they are found, since a search may read hundreds of files.
  async function search(candidates, holds, filtering, kept) {
    let shelf;
    for (const [done, card] of candidates.entries()) {
      if (!shelf || card.shelf !== candidates[done - 1].shelf) {
        searchState = `; searching, ${Math.floor((100 * done) / candidates.length)}%`;
        drawPlace();
        shelf = await shelfOf(card).catch((error) => error);
        if (filtering !== filterings) return;
        if (shelf instanceof Error) break;
      }
      if (holds(shelf.entries[card.slot]) && matching.push(card) === 1 && !kept) turnTo(card);
    }
    if (shelf instanceof Error) warn("search", `The search stopped early. ${shelf.message}`);
    searchState = shelf instanceof Error ? "; the search is incomplete" : "";
    drawPlace();
  }

  // The entry on screen stays if it passes. A `linked` one is shown at once, whatever the filters are.
  function filter(linked) {
    const [filtering, words] = [++filterings, control("search").value];
    const [candidates, holds] = [cards.filter(cardTest(view, chosen(), sides)), searchTest(words, sides)];
    const passes = candidates.includes(current) && (!words || (onScreen?.id === current.id && holds(onScreen)));
    const kept = linked ?? (passes ? current : undefined);
    [matching, searchState] = [words ? [] : candidates, ""];
    warn("search", "");
    const drawn = turnTo(kept ?? matching[0]);
    if (words) search(candidates, holds, filtering, kept);
    return drawn;
  }

  // ---- Controls

  for (const { key, title, options } of choicesOf(view, cards)) {
    const select = Object.assign(element("select", "", ...options.map(([value, text]) => new Option(text, value))), { name: key });
    select.oninput = () => {
      if (key === "probe") return draw(true);
      if (key === "label" && select.value) [switches.get(select.value).checked, spot] = [true, undefined];
      filter();
    };
    selects.set(key, select);
    part("searching").before(element("label", "", `${title} `, select));
  }
  for (const label of labels.values()) {
    const box = Object.assign(element("input"), { type: "checkbox", value: label.name, checked: label.shown, onchange: () => draw(true) });
    switches.set(label.name, box);
    part("switches").append(element("label", "", box, chip(label)));
  }
  control("search").oninput = () => ((spot = undefined), filter());
  control("search").onkeydown = (event) => {
    if (event.key === "Enter") jump("hits", !event.shiftKey);
    if (event.key === "Escape") event.preventDefault(), root.focus({ preventScroll: true });
  };
  control("maths").onchange = () => draw(true);
  control("entry").onchange = () => matching.includes(current) && go(matching.findIndex((card) => card.id === control("entry").value));
  control("place").onchange = () => go(Math.min(Math.max(Math.floor(control("place").valueAsNumber) || 1, 1), matching.length) - 1);
  const actions = {
    next: () => go(matching.indexOf(current) + 1),
    previous: () => go(Math.max(0, matching.indexOf(current)) - 1),
    "next-hit": () => jump("hits", true),
    "previous-hit": () => jump("hits", false),
    "next-highlight": () => jump("highlights", true),
    "previous-highlight": () => jump("highlights", false),
  };
  for (const [key, action] of Object.entries(actions)) control(key).onclick = action;
  part("columns").onclick = point;
  for (const kind of ["input", "click"]) root.addEventListener(kind, () => (isLinked = true), { capture: true });
  const keys = new Map([
    ["j", actions.next],
    ["k", actions.previous],
    ["n", actions["next-hit"]],
    ["N", actions["previous-hit"]],
    ["h", actions["next-highlight"]],
    ["H", actions["previous-highlight"]],
    ["m", () => control("maths").click()],
    ["/", () => control("search").focus()],
  ]);

  function press(event) {
    if (!keys.has(event.key)) return;
    event.preventDefault();
    isLinked = true;
    keys.get(event.key)();
  }

  filter();
  return { openAddress, press };
}

