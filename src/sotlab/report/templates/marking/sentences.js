// One trace's sentences, and which of them have been on screen. They are built once, and a key changes only its own.
function sentenceList(pane, list) {
  const BLOCK = 32; // Sentences stand in blocks, so that a change to one is laid out among few.
  const formulaPattern = new RegExp(task.formulaPattern, "g");
  const seenByTrace = new Map();
  let [trace, items, seen, tagged, cursor] = [0, [], [], new Map(), undefined];

  function typeset(text, [start, end], formulas) {
    const parts = [];
    for (const formula of formulas.filter((some) => some.start < end && start < some.end)) {
      // A formula of several lines is several sentences. It stands in the first with more than a delimiter.
      const isHere = start <= formula.inner[0] && formula.inner[0] < end;
      const part = isHere ? element("span", "formula", formula.math) : element("span", "quiet", "⋯");
      parts.push(text.slice(start, Math.max(start, formula.start)), Object.assign(part, { title: formula.source }));
      start = Math.min(formula.end, end);
    }
    return [...parts, text.slice(start, end)];
  }

  const formulasOf = (text, isTypeset) => (isTypeset ? formulasIn(text, formulaPattern, task.formulas) : []);
  const drawnWhole = (text, isTypeset) => typeset(text, [0, text.length], formulasOf(text, isTypeset));

  function open(number, isTypeset) {
    const { row, sentences } = task.traces[(trace = number)];
    const [toUnits, formulas] = [offsetConverter(row.text), formulasOf(row.text, isTypeset)];
    items = sentences.map(([start, end], n) => {
      const item = element("li", "", ...typeset(row.text, [start, end].map(toUnits), formulas));
      item.dataset.number = n + 1;
      return item;
    });
    if (!seenByTrace.has(trace)) seenByTrace.set(trace, items.map((_, n) => n < (store.get(`seen-${trace}`) ?? 0)));
    [seen, tagged] = [seenByTrace.get(trace), new Map()];
    list.replaceChildren();
    for (let n = 0; n < items.length; n += BLOCK) list.append(element("ol", "", ...items.slice(n, n + BLOCK)));
    pane.scrollTop = 0;
  }

  // The first sentence whose box passes the test, which all later ones must pass too.
  function firstWhere(test) {
    let [low, high] = [0, items.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (test(items[middle].getBoundingClientRect())) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  // The first sentence on screen, and the one after the last whose end is.
  function inView() {
    const { top, bottom } = pane.getBoundingClientRect();
    return [firstWhere((box) => box.bottom > top), firstWhere((box) => box.bottom > bottom + 1)];
  }

  const firstUnseen = () => (seen.includes(false) ? seen.indexOf(false) : seen.length);

  function noteSeen() {
    const before = firstUnseen();
    seen.fill(true, ...inView());
    if (firstUnseen() > before) store.set(`seen-${trace}`, firstUnseen());
  }

  function point(sentence, scrolls) {
    cursor?.removeAttribute("aria-current");
    cursor = items[sentence];
    if (!cursor) return;
    cursor.ariaCurrent = true;
    if (scrolls) cursor.scrollIntoView({ block: "nearest" });
    noteSeen();
  }

  function tagOf({ name, text, isRival }) {
    const made = element("mark", isRival ? "rival" : "", text);
    made.style.setProperty("--label", task.labels[labelNames.indexOf(name)]?.colour ?? "#5c6570");
    return made;
  }

  // `tags` has, by sentence, all that is to stand after it.
  function tag(tags) {
    for (const sentence of distinct([...tagged.keys(), ...tags.keys()])) {
      if (isSame(tagged.get(sentence), tags.get(sentence))) continue;
      for (const old of items[sentence].querySelectorAll("mark")) old.remove();
      items[sentence].append(...(tags.get(sentence) ?? []).map(tagOf));
    }
    tagged = tags;
  }

  return { open, point, tag, inView, noteSeen, drawnWhole, firstUnseen, unseen: () => seen.filter((was) => !was).length };
}

