// What each colour and symbol on the screen means.
function drawKey(list, transcripts, columns, look, view) {
  const rows = [];
  const add = (term, meaning) => rows.push(element("dt", "", term), element("dd", "", meaning));
  const messages = transcripts.flatMap((transcript) => transcript.messages);
  const shownLabels = new Set(columns.flatMap((column) => column.highlights.map((highlight) => highlight.label)));
  for (const label of look.labels.values()) {
    if (look.shown.has(label.name)) add(chip(label), label.definition);
  }
  if (messages.some((message) => lookUp(message.judged, look.judge) !== undefined)) {
    const flags = messages.some((message) => Object.keys(lookUp(message.flags, look.judge) ?? {}).length);
    add("Judge", look.judge + (flags ? ". A flag stands in its message's heading, and its evidence is underlined." : ""));
  }
  if (look.range) {
    const steps = [0, 0.25, 0.5, 0.75, 1].map((share) => look.range[0] + share * (look.range[1] - look.range[0]));
    const scale = steps.map((value) => {
      const swatch = element("span", "swatch", rounded(value));
      swatch.style.background = readingColour(value, look.range);
      return swatch;
    });
    const meaning = `${new Map(view.probes).get(look.probe)} The columns share this scale, which changes with the entry.`;
    add(look.probe, element("span", "", ...scale, ` ${meaning} Shaded text is not typeset.`));
  }
  if (look.search) add(element("mark", "hit", "hit"), "A match of the search.");
  if (shownLabels.size || look.search) {
    add("Strip", "Beside each text: where its labels and hits lie, with a lane for each label. The box is the part in view. Click to go there.");
  }
  if (columns.some((column) => column.pane.querySelector(".line-break"))) add("↵", "A marked line break.");
  if (shownLabels.has(NOTICE)) add(chip(NOTICE), NOTICE.definition);
  if (messages.some((message) => message.kind === "prompt")) add(element("span", "swatch prompt", "prompt"), "What the model was given.");
  const isMaze = transcripts.some((transcript) => transcript.maps);
  if (transcripts.some((transcript) => typeof transcript.correct === "boolean")) {
    add("correct, wrong", isMaze ? "Whether the route that is drawn solves the maze." : "The grader's verdict on the final answer.");
  }
  if (columns.some((column) => column.root.querySelector(".control"))) add("control", "What the first column is compared with.");
  if (isMaze) {
    for (const [kind, symbol, meaning] of MAZE_KEY) add(element("span", `square ${kind}`, symbol), meaning);
  }
  list.replaceChildren(...rows);
}

// The lowest and the highest reading of a probe in any of the transcripts.
function rangeOf(transcripts, probe) {
  const values = transcripts.flatMap((transcript) => transcript.messages).flatMap((message) => lookUp(message.readings, probe)?.values ?? []);
  return values.length ? [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b))) : undefined;
}
