// The three replies, as they stream and once they have ended.

import { ask, listen } from "./api.js";
import { colourSoon } from "./colour.js";
import { $, count, el, figure, latestOnly } from "./dom.js";
import { closeFiring, makeClickable } from "./firing.js";
import { inPageWords } from "./labels.js";

const EMPTY = {
  plain: "The model as it is.",
  steered: "The same sample, with your directions added.",
  random: "The same again, with a random direction of equal length at the same layer and gate. What shows here too is not due to your direction.",
};
const ARMS = Object.keys(EMPTY);
const said = (arm) => $(arm).querySelector(".said");
const tally = (arm) => $(arm).querySelector(".tally");

export const stop = latestOnly();
let running; // The signal of the newest request.

export function showEmpty() {
  for (const arm of ARMS) clear(arm, EMPTY[arm]);
}

function clear(arm, placeholder, state = "") {
  const fresh = el("div", { className: "said" }); // With none of the last reply's handlers.
  fresh.dataset.empty = placeholder;
  said(arm).replaceWith(fresh);
  setTally(arm, state, state && "busy");
}

function setTally(arm, text, kind = "", flags = []) {
  tally(arm).className = `quiet tally ${kind}`;
  tally(arm).replaceChildren(text, ...flags.flatMap((flag) => [" · ", el("b", {}, flag)]));
}

export async function generate(trial, overview) {
  const signal = (running = stop());
  const isFeature = trial.probe?.feature !== undefined;
  closeFiring();
  for (const arm of ARMS) clear(arm, "", "Preparing");
  for (const id of ["problem", "colour-key", "read-prompt"]) $(id).hidden = true;
  $("about").replaceChildren();
  $("stop").disabled = false;
  const written = Object.fromEntries(ARMS.map((arm) => [arm, { arm, ids: [], opened: [], readings: [], rate: 0 }]));
  const handlers = {
    start: (event) => {
      for (const arm of ARMS) written[arm].prompt_tokens = event.prompt_tokens?.length;
      showStart(event, trial, overview);
    },
    text: showText,
    tokens: ({ arm, ids, opened, rate }) => {
      written[arm].ids.push(...ids);
      written[arm].opened.push(...opened);
      written[arm].rate = rate;
    },
    reading: (event) => {
      written[event.arm].readings.push(event.reading);
      showReading(event);
    },
    reply: (event) => showReply(event, trial, overview),
    failed: ({ arm, message }) => setTally(arm, inPageWords(message), "failed"),
  };
  let ending = "Stopped";
  try {
    await listen("replies", trial, signal, (event) => {
      handlers[event.kind](event);
      if (trial.probe) colourSoon(isFeature);
    });
  } catch (error) {
    if (!signal.aborted) {
      Object.assign($("problem"), { textContent: error.message, hidden: false });
      ending = "Not finished";
    }
  }
  if (signal !== running) return;
  const unfinished = ARMS.filter((arm) => tally(arm).classList.contains("busy"));
  for (const arm of unfinished) setTally(arm, ending);
  await Promise.all(unfinished.map((arm) => showStopped(written[arm], trial, overview, signal)));
  if (signal !== running) return;
  if (trial.probe) colourSoon(isFeature);
  $("stop").disabled = true;
}

// The engine gives no account of a reply that was stopped, so the server works out its underlines.
async function showStopped(reply, trial, overview, signal) {
  const { arm, ids, opened, rate } = reply;
  if (!said(arm).childElementCount) return;
  const found = ids.length ? await ask("stopped", { trial, arm, ids, opened, rate }).catch(() => ({})) : {};
  if (signal !== running) return;
  if (found.tokens) showTokens({ ...reply, tokens: found.tokens, steered: found.steered ?? [], truncated: true }, trial, overview);
  if (arm !== "plain" && !(found.tokens && found.steered)) setTally(arm, tally(arm).textContent, "", ["which tokens were steered is known only when it ends"]);
}

function showStart({ arms, parts, length, gate, probe, prompt_tokens }, trial, overview) {
  const idle = overview.layers.length ? "Nothing is added. Pick a feature or a vector, and give it a dose." : "This server cannot steer.";
  for (const arm of ARMS) {
    if (arms.includes(arm)) setTally(arm, "Waiting for the engine", "busy");
    else clear(arm, idle);
  }
  const added = length && `The steered reply and its control each get a vector of length ${figure(length)} at layer ${trial.setting.layer}, at ${gate}. Steered tokens are underlined.`;
  const late = overview.colours_live ? "" : " On this engine, colour comes when a reply ends.";
  const hint = overview.saes.length > 0 && overview.can_read && "Click a token of a finished reply to see which features fire on it.";
  const control = trial.control === "gate" && "The control adds the same vector, behind a gate that opens as often, at random.";
  const lines = [hint, probe && probe + late, added && [added, ...parts, control].filter(Boolean).join(" ")];
  $("about").replaceChildren(...lines.filter(Boolean).map((text) => el("p", {}, text)));
  if (prompt_tokens) {
    const place = el("div", { className: "said" }, ...prompt_tokens.map(token));
    $("read-prompt").lastElementChild.replaceWith(place);
    $("read-prompt").hidden = false;
    makeClickable(place, overview, (position) => ({ trial, position }));
  }
}

const token = (text) => el("span", { className: "token" }, text);

function showText({ arm, text }) {
  const place = said(arm);
  const isAtEnd = place.scrollHeight - place.scrollTop - place.clientHeight < 30;
  place.append(token(text));
  if (isAtEnd) place.scrollTop = place.scrollHeight;
  if (place.childElementCount === 1) setTally(arm, "Writing", "busy");
}

// A reading is of the newest token, whose text has just come. Part of a character has none.
function showReading({ arm, reading }) {
  const newest = said(arm).lastElementChild;
  if (newest) newest.reading ??= reading;
}

function showReply(reply, trial, overview) {
  showTokens(reply, trial, overview);
  showTally(reply);
}

function showTokens(reply, trial, overview) {
  const { arm, ids, readings, steered } = reply;
  const place = said(arm);
  const { scrollTop } = place;
  const spans = reply.tokens?.map((text, index) => {
    const span = token(text);
    span.reading = readings?.[index];
    span.title = `Token #${ids[index]}${span.reading === undefined ? "" : `, reading ${figure(span.reading)}`}`;
    span.classList.toggle("pushed", Boolean(steered[index]));
    span.classList.toggle("breaks", /^\s*\n\s*$/.test(text));
    span.classList.toggle("ending", index === ids.length - 1 && !reply.truncated);
    return span;
  });
  place.replaceChildren(...(spans ?? [reply.text]));
  place.scrollTop = scrollTop;
  if (spans) {
    const placeOf = (index) => ({ trial, arm, reply_ids: ids.slice(0, index + 1), position: reply.prompt_tokens + index, rate: reply.rate });
    makeClickable(place, overview, placeOf);
  }
}

function showTally(reply) {
  const { arm, readings } = reply;
  const inReply = reply.steered.filter(Boolean).length;
  const inPrompt = reply.steered_in_all - inReply;
  const facts = [
    count(reply.completion_tokens, "token"),
    arm !== "plain" && `${inReply} steered${inPrompt ? `, and ${inPrompt} of the prompt` : ""}`,
    readings && `mean reading ${figure(readings.reduce((a, b) => a + b) / readings.length)}`,
    reply.truncated && "cut off",
  ];
  const flags = [
    arm !== "plain" && !reply.steered_in_all && "the gate never opened",
    reply.degenerate && "empty or looping",
    reply.forced && "forced to answer",
  ];
  setTally(arm, facts.filter(Boolean).join(" · "), "", flags.filter(Boolean));
}
