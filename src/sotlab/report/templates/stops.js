// The hits and highlights on screen, and the reader's spot among them: [pane, message, offset].
// An entry's first pane is its prompt. `onMove` is told whenever the spot changes.
function stopsIn(root, onMove) {
  const status = root.querySelector(".spot");
  const order = (a, b) => a.map((value, n) => value - b[n]).find((gap) => gap !== 0) ?? 0;
  const stops = { spot: undefined, hits: [], highlights: [], collect, show, showFirst, following, point };
  let panes = [];

  // The hits of a kept entry are no stops, or each entry would repeat them.
  function collect(read, kept) {
    const stopsOf = (some, kind) =>
      some.flatMap((drawn, n) => drawn[kind].map((stop) => ({ ...stop, pane: drawn.pane, spot: [n, ...(stop.spot ?? [0, stop.start])] })));
    panes = [...read, ...kept];
    Object.assign(stops, { hits: stopsOf(read, "hits"), highlights: stopsOf(panes, "highlights") });
    status.textContent = "";
  }

  function makeCurrent(pieces) {
    for (const piece of root.querySelectorAll(".current")) piece.classList.remove("current");
    for (const piece of pieces) piece.classList.add("current");
  }

  function show(stop, scrolls = true) {
    stops.spot = stop.spot;
    makeCurrent(stop.pieces);
    if (scrolls) scrollPaneTo(stop.pane, stop.pieces[0]);
    const all = stop.label ? stops.highlights : stops.hits;
    const here = stop.label ? distinct(all.filter((other) => other.pieces.includes(stop.pieces[0])).map((other) => other.label)) : [];
    const meanings = here.flatMap((label) => [" ", chip(label), ` ${label.definition}`]);
    status.replaceChildren(`${stop.label ? "Highlight" : "Hit"} ${all.indexOf(stop) + 1} of ${all.length}.`, ...meanings);
    onMove();
  }

  // The spot that a link names, or else the first hit, or the first highlight of the label.
  function showFirst(label) {
    const { spot } = stops;
    const linked = spot && [...stops.hits, ...stops.highlights].find((stop) => order(stop.spot, spot) === 0);
    const message = spot && panes[spot[0]]?.messages?.[spot[1]];
    const found = stops.hits[0] ?? stops.highlights.find((stop) => stop.label.name === label);
    if (linked) show(linked);
    else if (message) {
      makeCurrent([message.root]);
      scrollPaneTo(panes[spot[0]].pane, message.root);
    } else if (found) show(found);
  }

  // The nearest stop past the spot, if the entry has one. `step` is 1 for forwards, or -1.
  function following(kind, step) {
    const all = step > 0 ? stops[kind] : stops[kind].toReversed();
    return all.find((stop) => !stops.spot || Math.sign(order(stop.spot, stops.spot)) === step);
  }

  // A click or a tap names what is under it, and makes it the spot.
  function point(target, isShaded) {
    const piece = target.closest(".piece, .chip");
    const stop = [...stops.highlights, ...stops.hits].findLast(({ pieces }) => pieces.includes(piece));
    const n = panes.findIndex(({ pane }) => pane.contains(target));
    const message = panes[n]?.messages?.findIndex((drawn) => drawn.root.contains(target));
    if (stop) show(stop, false);
    else if (message >= 0) {
      stops.spot = [n, message, 0];
      makeCurrent(panes[n].messages.length > 1 ? [target.closest(".message")] : []);
      status.textContent = "";
      onMove();
    }
    if (piece?.matches(".piece") && (!stop || isShaded)) status.append(` ${piece.title}`);
  }

  return stops;
}

