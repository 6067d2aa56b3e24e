for (const root of document.querySelectorAll(".replay")) {
  const { games } = JSON.parse(root.querySelector("script").textContent);
  const [choice, slider] = ["game", "step"].map((name) => root.querySelector(`[name=${name}]`));
  const KINDS = { "#": "wall", "?": "hidden" };

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children);
    return made;
  }

  function drawMap(name, rows, cells) {
    const walked = new Set(cells.map(String));
    const here = String(cells.at(-1));
    const lines = rows.map((row, r) => {
      const squares = [...row].map((symbol, c) => {
        const marks = [KINDS[symbol], walked.has(`${r},${c}`) && "walked", here === `${r},${c}` && "here"];
        return element("td", marks.filter(Boolean).join(" "), ".#".includes(symbol) ? "" : symbol);
      });
      return element("tr", "", ...squares);
    });
    return element("div", "", element("h4", "", name), element("table", "", ...lines));
  }

  function draw() {
    const game = games[choice.selectedIndex];
    slider.max = game.steps.length;
    const steps = game.steps.slice(0, slider.valueAsNumber);
    const maps = Object.entries(game.maps).map((own) => drawMap(...own, steps.at(-1)?.cells ?? []));
    root.querySelector(".maps").replaceChildren(...maps);
    const turns = steps.map((step, n) =>
      element("div", `turn seat${n % 2}`, element("h4", "", `${n + 1}. ${step.author}`), element("pre", "", step.text)),
    );
    const dialogue = root.querySelector(".dialogue");
    dialogue.replaceChildren(...turns);
    dialogue.scrollTop = dialogue.scrollHeight;
    const over = steps.length === game.steps.length;
    root.querySelector(".place").textContent = `${steps.length} of ${game.steps.length}. ${over ? game.ending : ""}`;
  }

  choice.replaceChildren(...games.map((game) => new Option(game.title)));
  choice.onchange = () => ((slider.value = 1), draw());
  slider.oninput = draw;
  root.querySelector("[name=back]").onclick = () => (slider.stepDown(), draw());
  root.querySelector("[name=forward]").onclick = () => (slider.stepUp(), draw());
  draw();
}
