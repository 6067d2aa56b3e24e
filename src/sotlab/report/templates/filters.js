// The choices that a viewer offers, and the test that they make of an entry's card.
// An outcome tests the columns' scores, each of which is true, false, or null where there is none.
const PAIRED_OUTCOMES = {
  "the first is correct": ([first]) => first === true,
  "the first is wrong": ([first]) => first === false,
  "the second is correct": ([, second]) => second === true,
  "the second is wrong": ([, second]) => second === false,
  "only the first is correct": ([first, second]) => first === true && second === false,
  "only the second is correct": ([first, second]) => first === false && second === true,
  "both are correct": ([first, second]) => first === true && second === true,
  "neither is correct": ([first, second]) => first === false && second === false,
};
const GROUP_OUTCOMES = {
  "all are correct": (scores) => scores.includes(true) && !scores.includes(false),
  "none is correct": (scores) => scores.includes(false) && !scores.includes(true),
  "some are correct": (scores) => scores.includes(true) && scores.includes(false),
  "at least one is correct": (scores) => scores.includes(true),
  "at least one is wrong": (scores) => scores.includes(false),
};

function outcomesOf(view, cards) {
  if (cards.every((card) => card.transcripts.every(([, correct]) => correct === null))) return [];
  const isSingle = view.sides.length ? view.sides.length === 1 : cards.every((card) => card.transcripts.length < 2);
  if (isSingle) return [["all are correct", "correct"], ["none is correct", "wrong"]];
  return Object.keys(view.sides.length ? PAIRED_OUTCOMES : GROUP_OUTCOMES).map((outcome) => [outcome, outcome]);
}

// Each has a `key` in the address, and is unset at its first option. An empty value stands for any.
function choicesOf(view, cards, nameOf) {
  const isPaired = view.sides.length > 1;
  const anyOf = (options, none = "any") => [["", none], ...options];
  const facets = distinct(cards.flatMap((card) => Object.keys(card.facets))).map((name) => {
    const values = distinct(cards.flatMap((card) => card.facets[name] ?? []));
    return { key: `by.${name}`, title: name, options: values.length > 1 ? anyOf(values.map((value) => [value, nameOf(value)])) : [] };
  });
  const probes = view.probes.map(([name]) => [name, name]);
  return [
    { key: "judge", title: "Judge", options: view.judges.map((judge) => [judge, judge]) },
    ...facets,
    { key: "label", title: isPaired ? "The first has" : "Has", options: anyOf(view.labels.map(({ name }) => [name, name]), "anything") },
    { key: "outcome", title: "Outcome", options: anyOf(outcomesOf(view, cards)) },
    { key: "probe", title: "Shade by", options: [...probes, ["", "nothing"]] },
  ].filter((choice) => choice.options.length > 1);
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
    return (sides.length > 1 ? PAIRED_OUTCOMES : GROUP_OUTCOMES)[outcome](shown.map((transcript) => transcript?.[1] ?? null));
  };
}

