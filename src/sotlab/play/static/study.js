// Writing the setting out as a study.

import { ask } from "./api.js";
import { $, latestOnly, say } from "./dom.js";
import { currentSetting, isFilledIn } from "./setting.js";

const nextRequest = latestOnly();
const split = (text, mark) => text.split(mark).map((part) => part.trim()).filter(Boolean);

export function setUpStudy({ run, has_problems, is_organism, layers }) {
  for (const option of [...$("problems").options]) {
    if (option.value === "run" ? !has_problems : is_organism) option.remove();
  }
  $("words").placeholder = run ? "the run's target" : "surprise markers, such as wait and oh";
  $("study-fields").disabled = !layers.length;
  $("study").oninput = forgetStudy;
  $("study").onsubmit = write;
  for (const id of ["command", "yaml"]) $(`copy-${id}`).onclick = () => copy(id);
}

// What is shown must be the study of the setting that is shown.
export function forgetStudy() {
  $("prompts-field").hidden = $("problems").value !== "own";
  $("written").hidden = true;
  say($("study-state"));
  return nextRequest();
}

async function write(event) {
  event.preventDefault();
  if (!isFilledIn()) return;
  const [signal, problems] = [forgetStudy(), $("problems").value];
  const prompts = problems === "own" ? split($("prompts").value, "\n") : [];
  say($("study-state"), "Writing", "busy");
  try {
    const written = await ask("study", { setting: currentSetting(), problems, prompts, words: split($("words").value, ",") }, signal);
    $("command").textContent = written.command;
    $("yaml").textContent = written.yaml;
    $("written").hidden = false;
    say($("study-state"), written.notice, written.notice ? "warning" : "");
    $("written").scrollIntoView({ block: "nearest" });
  } catch (error) {
    if (!signal.aborted) say($("study-state"), error.message, "fault");
  }
}

async function copy(id) {
  const button = $(`copy-${id}`);
  button.dataset.label ??= button.textContent;
  try {
    await navigator.clipboard.writeText($(id).textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren($(id));
    button.textContent = "Press Ctrl+C";
  }
  setTimeout(() => (button.textContent = button.dataset.label), 2000);
}
