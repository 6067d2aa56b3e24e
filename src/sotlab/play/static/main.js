// Waits for the model to load, and then joins the parts of the page.

import { keepAddress, restoreAddress } from "./address.js";
import { ask } from "./api.js";
import { $, el } from "./dom.js";
import { closeFiring } from "./firing.js";
import { setUpLibrary } from "./library.js";
import { holdStillWhilePressed } from "./pressing.js";
import { generate, showEmpty, stop } from "./replies.js";
import { currentControl, currentProbe, currentSetting, isFilledIn, setUpSetting } from "./setting.js";
import { forgetStudy, setUpStudy } from "./study.js";
import { setUpVectors } from "./vectors.js";

const POLL_MILLISECONDS = 400;

let overview;
let shown; // The trial whose replies are on the page, as JSON.

const currentTrial = () => ({ setting: currentSetting(), prompt: $("prompt").value, draw: $("draw").valueAsNumber, probe: currentProbe(), control: currentControl() });

function run() {
  if (!$("prompt").reportValidity() || !isFilledIn()) return false;
  const trial = currentTrial();
  shown = JSON.stringify(trial);
  markOutdated();
  generate(trial, overview);
  return true;
}

// On a narrow screen, the replies lie far below the prompt.
function runAndShow() {
  if (run() && $("results").getBoundingClientRect().top > innerHeight) $("results").scrollIntoView();
}

function markOutdated() {
  $("outdated").hidden = !shown || shown === JSON.stringify(currentTrial());
}

function settingChanged() {
  keepAddress();
  forgetStudy();
  markOutdated();
  if ($("follow").checked && !$("outdated").hidden) run();
}

async function setUp() {
  const { model, engine, run: folder, notices } = overview;
  $("subject").textContent = [`${model} on ${engine}`, folder].filter(Boolean).join(" · ");
  $("notices").append(...notices.map((text) => el("p", { className: "warning" }, text)));
  $("temperature").value = overview.temperature;
  $("max-tokens").value = overview.max_tokens;
  $("system").value = overview.system;
  $("system-field").hidden = overview.takes_raw_text;
  if (overview.takes_raw_text) $("prompt").placeholder = "This model has no chat template. Write a text for it to continue";
  setUpSetting(overview, settingChanged);
  setUpLibrary(overview);
  setUpVectors(overview);
  setUpStudy(overview);
  await restoreAddress(overview);
  forgetStudy();
  showEmpty();
  holdStillWhilePressed();

  $("asking").noValidate = true; // `run` does it, and unfolds a field that is wrong.
  $("asking").onsubmit = (event) => {
    event.preventDefault();
    runAndShow();
  };
  $("again").onclick = () => {
    $("draw").value = ($("draw").valueAsNumber || 0) + 1;
    keepAddress();
    runAndShow();
  };
  $("prompt").oninput = markOutdated;
  $("sampling").onchange = settingChanged;
  for (const id of ["asking", "setting", "study"]) $(id).addEventListener("input", keepAddress);
  for (const id of ["sampling", "setting"]) $(id).addEventListener("input", forgetStudy);
  $("stop").onclick = stop;
  $("close-firing").onclick = closeFiring;
  addEventListener("pagehide", stop);
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") stop();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) runAndShow();
  });
  $("app").hidden = false;
  $("prompt").focus({ preventScroll: true });
}

async function loaded() {
  for (;;) {
    const status = await ask("status");
    if (status.state === "ready") return status;
    if (status.state === "failed") throw new Error(`The playground could not start. ${status.message}`);
    $("loading").textContent = `${status.message}. A large model can take minutes.`;
    await new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS));
  }
}

try {
  overview = await loaded();
} catch (error) {
  Object.assign($("fatal"), { textContent: error.message, hidden: false });
}
$("loading").hidden = true;
if (overview) await setUp();
