// The labels that a page of sotlab 0.1 left in this browser, all under one key. That page may still be in use,
// so its key is only read, and each trace is merged again whenever it has changed there.
function mergeReleasedWork() {
  const work = browserStore("sotlab-marks-").get(task.id);
  if (!work?.marks || !work.finished) return "";
  const taken = store.get("released");
  const stateOf = (some, trace) => [some?.marks[trace] ?? {}, Boolean(some?.finished[trace])];
  const incoming = [...task.traces.keys()].flatMap((trace) => {
    if (isSame(stateOf(work, trace), stateOf(taken, trace))) return [];
    const [labels, finished] = stateOf(work, trace);
    const marks = Object.entries(labels).reduce((all, [sentence, names]) => withLabels(all, sentence, names), {});
    return [[trace, { marks, finished, labeller: finished ? work.labeller.trim() : "" }]];
  });
  if (store.get("labeller") === undefined) store.set("labeller", work.labeller);
  if (!store.get("place")) {
    store.set("place", { trace: work.trace, sentence: work.sentence });
    store.set(`seen-${work.trace}`, work.sentence);
  }
  if (!incoming.length) return "";
  const changes = undoable.length;
  const outcome = merge("an earlier page's work", incoming);
  undoable.length = changes; // The person did not ask for it, and could not ask again.
  if (store.isSafe()) store.set("released", work);
  return outcome;
}

