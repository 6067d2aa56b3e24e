// One transcript: its heading, its messages in a pane that scrolls, and a strip that maps the pane.

const NOTICE = {
  name: "notice",
  definition: "A crash, a failed call or a withheld message. It is nobody's words, and is not judged.",
  colour: "#7a1010",
  place: Number.MAX_SAFE_INTEGER,
};

function chip(label, text = label.name) {
  const made = Object.assign(element("mark", "chip", text), { title: label.definition });
  underline(made, [label], true);
  return made;
}

function drawMessage(message, look) {
  const flags = Object.entries(lookUp(message.flags, look.judge) ?? {})
    .filter(([name]) => look.shown.has(name))
    .map(([name, detail]) => [look.labels.get(name), detail]);
  if (message.kind === "notice") flags.push([NOTICE]);
  const chips = flags.map(([label, detail]) => chip(label, detail ? `${label.name}: ${detail}` : label.name));
  const isUnjudged = lookUp(message.judged, look.judge) === null;
  const note = [message.note, isUnjudged && "no verdict from this judge"].filter(Boolean).join("; ");
  const heading = [message.heading && element("b", "", message.heading), ...chips, note && element("span", "quiet", note)];
  const body = element("div", "text");
  const { highlights, hits } = drawText(body, message, look);
  // A notice, or a flag with no evidence in the text, is reached at its chip.
  for (const [n, [label]] of flags.entries()) {
    if (!highlights.some((highlight) => highlight.label === label)) highlights.push({ start: 0, label, pieces: [chips[n]] });
  }
  highlights.sort((a, b) => a.start - b.start || a.label.place - b.label.place);
  const root = element("div", `message ${message.kind ?? "said"}`, heading.some(Boolean) && element("div", "heading", ...heading), body);
  return { root, highlights, hits };
}

function scrollPaneTo(pane, target) {
  const offset = target.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  pane.scrollTop += offset - pane.clientHeight / 3;
}

// A lane for each label and one for the hits, with a tick at the height that each has in the pane.
function stripOf(pane, highlights, hits) {
  const [lanes, inView] = [element("div", "lanes"), element("div", "in-view")];
  const strip = Object.assign(element("div", "strip", lanes, inView), { ariaHidden: true });
  const labels = distinct(highlights.map((highlight) => highlight.label)).sort((a, b) => a.place - b.place);
  if (hits.length) labels.push(undefined);
  const percent = (pixels) => `${(100 * pixels) / pane.scrollHeight}%`;
  strip.style.width = `${Math.min(Math.max(5 * labels.length, 10), 35)}px`;

  function follow() {
    Object.assign(inView.style, { top: percent(pane.scrollTop), height: percent(pane.clientHeight) });
  }

  function measure() {
    const origin = pane.getBoundingClientRect().top - pane.scrollTop;
    const ticks = [...highlights, ...hits].map(({ label, pieces }) => {
      const [{ top }, { bottom }] = [pieces[0], pieces.at(-1)].map((piece) => piece.getBoundingClientRect());
      const tick = Object.assign(element("i", label ? "" : "hit"), { title: label?.name ?? "search hit" });
      const [left, width] = [labels.indexOf(label), 1].map((share) => `${(100 * share) / labels.length}%`);
      Object.assign(tick.style, { top: percent(top - origin), height: percent(bottom - top), left, width, background: label?.colour });
      return tick;
    });
    lanes.replaceChildren();
    for (const tick of ticks) lanes.append(tick);
    follow();
  }

  pane.onscroll = follow;
  strip.onclick = ({ clientY }) => {
    const { top, height } = strip.getBoundingClientRect();
    pane.scrollTop = ((clientY - top) / height) * pane.scrollHeight - pane.clientHeight / 2;
  };
  // It also fires when a pane that was drawn inside a closed section is first shown.
  const resizes = new ResizeObserver(() => (pane.isConnected ? measure() : resizes.disconnect()));
  resizes.observe(pane);
  return strip;
}

// `title` is the name, or a control that chooses it. Each stop gains a `spot`, which a link can name.
function drawColumn(title, transcript, look, onStep) {
  const outcome = { true: "correct", false: "wrong" }[transcript.correct];
  const verdict = outcome && element("span", `outcome ${outcome}`, outcome);
  const note = transcript.note && transcript.note !== outcome && element("span", "quiet note", transcript.note);
  const heading = element("div", "heading", title, verdict, note);
  const messages = transcript.messages.map((message) => drawMessage(message, look));
  const stops = (kind) => messages.flatMap((message, n) => message[kind].map((stop) => ({ ...stop, spot: [n, stop.start] })));
  const [highlights, hits] = [stops("highlights"), stops("hits")];
  const pane = Object.assign(element("div", "pane", ...messages.map((message) => message.root)), { tabIndex: 0 });
  const strip = highlights.length + hits.length > 0 && stripOf(pane, highlights, hits);
  const replay = transcript.maps && replayOf(transcript, onStep);

  function showStep(step, scrolls) {
    replay.show(step);
    for (const [n, { root }] of messages.entries()) {
      root.classList.toggle("ahead", n >= step);
      root.classList.toggle("played-last", n === step - 1);
    }
    if (scrolls && messages.length) scrollPaneTo(pane, messages[Math.max(0, step - 1)].root);
  }

  const root = element("div", "column", heading, replay?.root, element("div", "body", pane, strip));
  return { root, pane, highlights, hits, messages, showStep: replay && showStep };
}
