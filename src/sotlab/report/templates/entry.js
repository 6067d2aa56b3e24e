// One entry: its prompt, and a column for each side, or with no sides for each transcript.
// `titleOf(name, n)` heads column n, and `otherwise` is said of a column that has no transcript.
function drawEntry(holder, entry, { sides, look, titleOf, otherwise, onStep }) {
  const absent = { messages: [], note: otherwise };
  const transcripts = sides.length
    ? sides.map((side) => entry?.transcripts.find((transcript) => transcript.name === side) ?? absent)
    : (entry?.transcripts ?? [absent]);
  const columns = transcripts.map((transcript, n) => {
    const column = drawColumn(titleOf(sides[n] ?? transcript.name, n), transcript, look, (step) => {
      column.showStep(step, true);
      onStep?.(n, step);
    });
    return column;
  });
  const pane = holder.querySelector(".prompt.text");
  const prompt = { ...drawText(pane, { text: entry?.prompt ?? "" }, look), pane };
  pane.hidden = !entry?.prompt;
  holder.querySelector(".columns").replaceChildren(...columns.map((column) => column.root));
  for (const column of columns) column.showStep?.(column.messages.length, false);
  return { transcripts, columns, panes: [prompt, ...columns] };
}

// Notes how far the columns are scrolled, and returns what scrolls their successors as far.
function scrollKeeper(columns) {
  const shares = columns.map(({ pane }) => pane.scrollTop / pane.scrollHeight);
  return (redrawn) => redrawn.forEach(({ pane }, n) => (pane.scrollTop = shares[n] * pane.scrollHeight));
}

