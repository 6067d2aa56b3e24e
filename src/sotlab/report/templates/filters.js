// The choices that a viewer offers, and the test that they make of an entry's card.
const PAIRED_OUTCOMES = {
  "only the first is correct": [true, false],
  "only the second is correct": [false, true],
  "both are correct": [true, true],
  "neither is correct": [false, false],
};
const GROUP_OUTCOMES = {
  "all are correct": (scores) => !scores.includes(false),
  "some are correct": (scores) => scores.includes(true) && scores.includes(false),
  "none is correct": (scores) => !scores.includes(true),
};

// Each has a `key` in the address, and is unset at its first option. An empty value stands for any.
function choicesOf(view, cards) {
  const isPaired = view.sides.length > 1;
  const anyOf = (values, none = "any") => [["", none], ...values.map((value) => [value, value])];
  const facets = distinct(cards.flatMap((card) => Object.keys(card.facets))).map((name) => {
    const values = distinct(cards.map((card) => card.facets[name]));
    return { key: `by.${name}`, title: name, options: values.length > 1 ? anyOf(values) : [] };
  });
  const isScored = cards.some((card) => card.transcripts.some(([, correct]) => correct !== null));
  const outcomes = isScored ? Object.keys(isPaired ? PAIRED_OUTCOMES : GROUP_OUTCOMES) : [];
  const probes = view.probes.map(([name]) => [name, name]);
  return [
    { key: "judge", title: "Judge", options: view.judges.map((judge) => [judge, judge]) },
    ...facets,
    { key: "label", title: isPaired ? "The first has" : "Has", options: anyOf(view.labels.map((label) => label.name), "anything") },
    { key: "outcome", title: "Outcome", options: anyOf(outcomes) },
    { key: "probe", title: "Shade by", options: [...probes, ["", "nothing"]] },
  ].filter((choice) => choice.options.length > 1);
}

// Whether an entry holds the words, in its name, its prompt or a transcript that is on screen.
function searchTest(words, sides) {
  const pattern = searchPattern(words, "");
  return ({ id, prompt = "", transcripts }) =>
    pattern.test(id) ||
    pattern.test(prompt) ||
    transcripts.some((transcript) => (!sides.length || sides.includes(transcript.name)) && transcript.messages.some(({ text }) => pattern.test(text)));
}

function cardTest(view, chosen, sides) {
  const judge = Math.max(0, view.judges.indexOf(chosen.get("judge")));
  const label = view.labels.findIndex(({ name }) => name === chosen.get("label"));
  const facets = [...chosen].filter(([key, value]) => key.startsWith("by.") && value);
  const outcome = chosen.get("outcome");
  const hasLabel = (transcript) => transcript?.[2][judge].includes(label);

  return (card) => {
    if (!facets.every(([key, value]) => card.facets[key.slice(3)] === value)) return false;
    if (label < 0 && !outcome) return true;
    const shown = sides.length ? sides.map((side) => card.transcripts.find(([name]) => name === side)) : card.transcripts;
    if (label >= 0 && !(sides.length ? hasLabel(shown[0]) : shown.some(hasLabel))) return false;
    if (!outcome) return true;
    if (sides.length > 1) return PAIRED_OUTCOMES[outcome].every((wanted, n) => shown[n]?.[1] === wanted);
    const scores = shown.map((transcript) => transcript?.[1] ?? null).filter((score) => score !== null);
    return scores.length > 0 && GROUP_OUTCOMES[outcome](scores);
  };
}

