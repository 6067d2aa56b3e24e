// One viewer: which entries match, which are on screen, and the controls that change that.
function startViewer(root, name) {
  const view = JSON.parse(root.querySelector("script").textContent);
  const control = (key) => root.querySelector(`[name="${key}"]`);
  const part = (className) => root.querySelector(`.${className}`);
  const cards = view.shelves.flatMap((shelf) =>
    shelf.cards.map(([id, facets, transcripts], slot) => ({ id, facets, transcripts, shelf: shelf.name, slot })),
  );
  const cardOf = (id) => cards.find((card) => card.id === id);
  const held = { entries: view.entries, formulas: async () => view.formulas };
  const readShelf = shelfReader(view.folder);
  const shelfOf = async (card) => (card.shelf ? readShelf(card.shelf) : held);
  const arms = view.sides.length ? distinct([...cards.flatMap((card) => card.transcripts.map(([arm]) => arm)), ...view.sides]) : [];
  const [controls, names] = [new Map(view.controls), new Map(view.names)];
  const nameOf = (key) => names.get(key) ?? key;
  const labels = new Map(view.labels.map((label, place) => [label.name, { ...label, place }]));
  const formulaPattern = new RegExp(view.formulaPattern, "g");
  const choices = choicesOf(view, cards, nameOf);
  const [selects, switches] = [new Map(), new Map()];
  const stops = stopsIn(root, writeAddress);
  const keptPanel = root.querySelector("template").content.firstElementChild;

  let { sides } = view;
  let [matching, current, kept] = [[], undefined, view.kept ? cardOf(view.kept) : undefined];
  let [onScreen, beside] = [{}, {}]; // What has loaded of `current` and of `kept`: a card, its entry and its formulas.
  let [columns, keptColumns] = [[], []];
  let steps = []; // In a maze, by column.
  let [filterings, drawings, searchState, problems] = [0, 0, "", {}];
  let isLinked = false; // Only a viewer that the reader has used, or was sent to, takes the address.

  const chosen = () => new Map([...selects].map(([key, select]) => [key, select.value]));
  const shown = () => [...switches].filter(([, box]) => box.checked).map(([label]) => label);

  function warn(kind, message) {
    problems[kind] = message;
    const text = distinct(Object.values(problems).filter(Boolean)).join(" ");
    Object.assign(part("missing"), { textContent: text, hidden: !text });
  }

  // ---- The address

  function setting() {
    const [search, maths] = [control("search").value, control("maths").checked];
    return { at: current?.id, beside: kept?.id ?? "", choices: chosen(), sides, shown: shown(), search, maths, spot: stops.spot, steps };
  }

  function writeAddress() {
    if (isLinked) history.replaceState(null, "", `#${addressOf(name, setting(), firstSetting)}`);
  }

  function openAddress(address) {
    const values = new Map(choices.map(({ key, options }) => [key, options.map(([value]) => value)]));
    const asked = settingOf(address, firstSetting, { choices: values, arms, entries: cards.map((card) => card.id) });
    for (const [key, select] of selects) select.value = asked.choices.get(key);
    for (const [label, box] of switches) box.checked = asked.shown.includes(label);
    [control("search").value, control("maths").checked] = [asked.search, asked.maths];
    [current, kept] = [cardOf(asked.at), asked.beside ? cardOf(asked.beside) : undefined];
    [sides, stops.spot, steps, isLinked] = [asked.sides, asked.spot, asked.steps, true];
    const lacking = asked.lacking.join("”, “");
    warn("link", asked.lacking.length ? `The link names “${lacking}”, which this report does not have. This is not what was linked to.` : "");
    return filter(current);
  }

  // ---- Drawing

  function sidePicker(arm, n) {
    const picker = element("select", "", ...arms.map((other) => new Option(nameOf(other), other, false, other === arm)));
    Object.assign(picker, { name: `side-${n}`, ariaLabel: `Column ${n + 1}`, title: nameOf(arm) });
    picker.oninput = async () => {
      [sides, stops.spot] = [sidesAfterChoice(sides, n, picker.value, controls), undefined];
      await filter();
      control(picker.name).focus({ preventScroll: true });
    };
    const isControl = n > 0 && controls.get(sides[0]) === arm;
    return element("span", "picker", picker, isControl && element("span", "outcome control", "control"));
  }

  function drawScreen() {
    const probe = chosen().get("probe");
    const transcripts = [onScreen, beside].flatMap(({ entry }) => entry?.transcripts ?? []);
    const look = { labels, formulaPattern, probe, search: control("search").value, range: probe && rangeOf(transcripts, probe) };
    Object.assign(look, { judge: chosen().get("judge") ?? view.judges[0], shown: new Set(shown()) });
    const drawn = (holder, { entry, formulas, otherwise }, options) =>
      drawEntry(holder, entry, { sides, otherwise, look: { ...look, formulas: control("maths").checked && formulas }, ...options });
    const named = (arm) => element("b", "", nameOf(arm));
    const onStep = (n, step) => ((steps[n] = step), writeAddress());

    // The panel comes first, since it halves the room in which the columns are scrolled.
    if (!kept) keptPanel.remove();
    else if (!keptPanel.isConnected) part("entries").append(keptPanel);
    Object.assign(part("about"), { textContent: current?.id ?? "", hidden: !kept });
    keptPanel.querySelector(".about b").textContent = kept?.id ?? "";
    keptPanel.classList.toggle("waiting", kept === current);
    const scrollAsBefore = scrollKeeper(keptColumns);
    const other = kept && kept !== current ? drawn(keptPanel, beside, { titleOf: named }) : { transcripts: [], columns: [], panes: [] };
    scrollAsBefore((keptColumns = other.columns));

    const read = drawn(part("entry"), onScreen, { titleOf: sides.length ? sidePicker : named, onStep });
    columns = read.columns;
    for (const [n, column] of columns.entries()) {
      if (steps[n] !== undefined) column.showStep?.(Math.min(steps[n], column.messages.length), true);
    }
    stops.collect(read.panes, other.panes);
    part("to-hits").hidden = !look.search;
    part("to-highlights").hidden = !stops.highlights.length;
    drawKey(part("meanings"), [...read.transcripts, ...other.transcripts], [...columns, ...keptColumns], look, view);
  }

  function drawPlace() {
    const place = matching.indexOf(current);
    fillList(control("entry"), matching, current);
    Object.assign(control("place"), { max: matching.length, value: place < 0 ? "" : place + 1 });
    const [some, all] = [matching.length, cards.length].map(counted);
    part("matches").textContent = (some === all ? `of ${all}` : `of ${some} that match, out of ${all}`) + searchState;
  }

  async function loaded(card, earlier) {
    if (!card) return { otherwise: "nothing to show" };
    if (earlier.card === card && earlier.entry) return earlier;
    try {
      const shelf = await shelfOf(card);
      return { card, entry: shelf.entries[card.slot], formulas: await shelf.formulas(), otherwise: "no transcript" };
    } catch (error) {
      return { card, otherwise: "not loaded", problem: error.message };
    }
  }

  // With `keepsScroll`, the same entry is drawn in another way, and stays where it was being read.
  // It returns whether it drew, since a later drawing overtakes it.
  async function draw(keepsScroll = false) {
    const [drawing, scrollAsBefore] = [++drawings, scrollKeeper(columns)];
    drawPlace();
    writeAddress();
    // The last entry's text must not stand under this one's name while it loads.
    if (onScreen.card !== current) onScreen = { otherwise: "loading" };
    if (beside.card !== kept) [beside, keptColumns] = [{ otherwise: "loading" }, []];
    if ((current?.shelf && !onScreen.card) || (kept?.shelf && !beside.card)) drawScreen();
    const both = await Promise.all([loaded(current, onScreen), loaded(kept, beside)]);
    if (drawing !== drawings) return false;
    [onScreen, beside] = both;
    warn("entry", onScreen.problem);
    warn("kept", beside.problem);
    drawScreen();
    if (keepsScroll) scrollAsBefore(columns);
    else stops.showFirst(chosen().get("label"));
    return true;
  }

  // ---- Filtering and moving

  function turnTo(card) {
    if (card !== current) [current, stops.spot, steps] = [card, undefined, []];
    return draw();
  }

  function go(place) {
    warn("link", "");
    return matching.length && turnTo(matching.at(place % matching.length));
  }

  const turn = (step) => go(Math.max(matching.indexOf(current), step > 0 ? -1 : 0) + step);

  function keep(card) {
    kept = card;
    draw(true);
  }

  // Past an entry's last hit comes the next match's first. Highlights go round the entry.
  async function jump(kind, step) {
    if (onScreen.card !== current) return;
    let stop = stops.following(kind, step);
    if (!stop && kind === "hits" && control("search").value && !(await turn(step))) return;
    stop ??= stops[kind].at(step > 0 ? 0 : -1);
    if (!stop) return;
    stops.show(stop);
    stop.pane.scrollIntoView({ block: "nearest" });
  }

  // Matches are counted as they are found, since a search may read hundreds of files.
  async function search(candidates, holds, filtering, staying) {
    let shelf;
    for (const [done, card] of candidates.entries()) {
      if (!shelf || card.shelf !== candidates[done - 1].shelf) {
        searchState = `; searching, ${Math.floor((100 * done) / candidates.length)}%`;
        drawPlace();
        shelf = await shelfOf(card).catch((error) => error);
        if (filtering !== filterings) return;
        if (shelf instanceof Error) break;
      }
      if (holds(shelf.entries[card.slot]) && matching.push(card) === 1 && !staying) turnTo(card);
    }
    if (shelf instanceof Error) warn("search", `The search stopped early. ${shelf.message}`);
    searchState = shelf instanceof Error ? "; the search is incomplete" : "";
    drawPlace();
  }

  // The entry on screen stays if it passes. A `linked` one is shown at once, whatever the filters are.
  function filter(linked) {
    const [filtering, words] = [++filterings, control("search").value];
    const [candidates, holds] = [cards.filter(cardTest(view, chosen(), sides)), searchTest(words, sides)];
    const passes = candidates.includes(current) && (!words || (onScreen.card === current && onScreen.entry && holds(onScreen.entry)));
    const staying = linked ?? (passes ? current : undefined);
    [matching, searchState] = [words ? [] : candidates, ""];
    warn("search", "");
    const drawn = turnTo(staying ?? matching[0]);
    if (words) search(candidates, holds, filtering, staying);
    return drawn;
  }

  // ---- Controls

  for (const { key, title, options } of choices) {
    const select = Object.assign(element("select", "", ...options.map(([value, text]) => new Option(text, value))), { name: key });
    select.oninput = () => {
      if (key === "probe") return draw(true);
      if (key === "label" && select.value) [switches.get(select.value).checked, stops.spot] = [true, undefined];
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
  control("search").oninput = () => ((stops.spot = undefined), filter());
  control("search").onkeydown = (event) => {
    if (event.key === "Enter") jump("hits", event.shiftKey ? -1 : 1);
    if (event.key === "Escape") event.preventDefault(), root.focus({ preventScroll: true });
  };
  control("maths").onchange = () => draw(true);
  control("entry").onchange = ({ target }) => go(target.selectedOptions[0].place);
  control("place").onchange = () => go(Math.min(Math.max(Math.floor(control("place").valueAsNumber) || 1, 1), matching.length) - 1);
  control("keep").hidden = cards.length < 2;
  const actions = {
    next: () => turn(1),
    previous: () => turn(-1),
    "next-hit": () => jump("hits", 1),
    "previous-hit": () => jump("hits", -1),
    "next-highlight": () => jump("highlights", 1),
    "previous-highlight": () => jump("highlights", -1),
    keep: () => keep(current === kept ? undefined : current),
    "next-kept": () => keep(cards.at((cards.indexOf(kept) + 1) % cards.length)),
    "previous-kept": () => keep(cards.at(cards.indexOf(kept) - 1)),
    "close-kept": () => keep(undefined),
  };
  for (const [key, action] of Object.entries(actions)) (control(key) ?? keptPanel.querySelector(`[name=${key}]`)).onclick = action;
  part("entries").onclick = ({ target }) => stops.point(target, chosen().get("probe"));
  for (const kind of ["input", "click"]) root.addEventListener(kind, () => (isLinked = true), { capture: true });
  const keys = new Map([
    ["j", actions.next],
    ["k", actions.previous],
    ["n", actions["next-hit"]],
    ["N", actions["previous-hit"]],
    ["h", actions["next-highlight"]],
    ["H", actions["previous-highlight"]],
    ["b", actions.keep],
    ["m", () => control("maths").click()],
    ["/", () => control("search").focus()],
  ]);

  function press(event) {
    if (!keys.has(event.key)) return;
    event.preventDefault(); // Or a list that has the focus would also take it, as an option's first letter.
    isLinked = true;
    keys.get(event.key)();
  }

  const firstSetting = setting();
  filter();
  return { openAddress, press };
}

