// A maze game's maps, with the route as it stood after any message.
const SQUARES = { "#": "wall", "?": "unseen" };
const MAZE_KEY = [
  ["", "@", "The start."],
  ["", "*", "The goal."],
  ["wall", "", "A wall."],
  ["unseen", "?", "Hidden from this view."],
  ["walked", "", "The route so far: its legal part, under the convention that suits it best."],
  ["here", "", "Where the route stands."],
];

function drawMap([name, rows], route) {
  const [walked, here] = [new Set(route.map(String)), String(route.at(-1))];
  const lines = rows.map((row, r) => {
    const squares = [...row].map((symbol, c) => {
      const kinds = [SQUARES[symbol], walked.has(`${r},${c}`) && "walked", here === `${r},${c}` && "here"];
      return element("td", ["square", ...kinds].filter(Boolean).join(" "), ".#".includes(symbol) ? "" : symbol);
    });
    return element("tr", "", element("th", "", String(r)), ...squares);
  });
  const numbers = element("tr", "", element("th"), ...[...rows[0]].map((_, c) => element("th", "", String(c))));
  return element("div", "map", element("div", "quiet", name), element("table", "", numbers, ...lines));
}

// `onStep` is told how many messages have been played whenever the reader moves.
function replayOf({ maps, messages }, onStep) {
  const slider = Object.assign(element("input"), { type: "range", name: "step", min: 0, max: messages.length, ariaLabel: "Message" });
  const [board, place] = [element("div", "maps"), element("span", "quiet played")];
  const button = (name, text, change) =>
    Object.assign(element("button", "", text), { name, onclick: () => (slider.stepUp(change), onStep(slider.valueAsNumber)) });
  slider.oninput = () => onStep(slider.valueAsNumber);
  const controls = element("div", "filters", button("back", "Back", -1), slider, button("forward", "Forward", 1), place);

  function show(step) {
    slider.value = step;
    const route = messages.slice(0, step).flatMap((message) => message.moves ?? []);
    board.replaceChildren(...maps.map((map) => drawMap(map, route)));
    place.textContent = `after ${step} of ${messages.length} messages`;
  }

  return { root: element("div", "replay", board, controls), show };
}

