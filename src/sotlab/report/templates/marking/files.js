// The file of labels: a JSON row for each finished version of each trace.
function countsOf(spans) {
  return Object.fromEntries(labelNames.map((name) => [name, spans.filter((span) => span.label === name).length]));
}

function rowOf(trace, version) {
  const { row, sentences } = task.traces[trace];
  const spans = Object.entries(version.marks).flatMap(([sentence, labels]) =>
    labels.map((label) => ({ start: sentences[sentence][0], end: sentences[sentence][1], label })),
  );
  return { ...row, ...version.fields, labeller: labellerOf(version), counts: countsOf(spans), spans };
}

function savedLines() {
  const rows = [...task.traces.keys()].flatMap((trace) => versionsOf(trace).filter((version) => version.finished).map((version) => rowOf(trace, version)));
  return distinct([...rows.map((row) => JSON.stringify(row)), ...(store.get("carried") ?? [])]);
}

// How many of the rows that the page cannot show are a labeller's second verdict on one trace and set of labels.
function repeatsAmongCarried() {
  const rows = (store.get("carried") ?? []).map((line) => JSON.parse(line));
  const tasks = rows.map(({ id, text, labeller, counts }) => JSON.stringify([id, text, labeller, Object.keys(counts ?? {}).toSorted()]));
  return tasks.length - distinct(tasks).length;
}

// A row's trace, or -1. Only where traces have one text does its id choose among them.
function traceOf(row) {
  const alike = [...task.traces.keys()].filter((trace) => task.traces[trace].row.text === row.text);
  return (alike.length === 1 ? alike[0] : alike.find((trace) => task.traces[trace].row.id === row.id)) ?? -1;
}

// A row as a version, unless the page would change what it says: a label that was not looked for is no zero.
// `inFile` are the labels of the file's spans, which is all that a row with no `counts` looked for.
function versionOf(row, trace, inFile) {
  const { text, labeller, counts, spans, ...fields } = row;
  if (trace < 0 || !Array.isArray(spans)) return undefined;
  const lookedFor = counts ? Object.keys(counts) : inFile;
  if (!isSame(lookedFor.toSorted(), labelNames.toSorted())) return undefined;
  let marks = {};
  for (const span of spans) {
    const sentence = task.traces[trace].sentences.findIndex(([start, end]) => start === span?.start && end === span?.end);
    if (sentence < 0 || !labelNames.includes(span.label)) return undefined;
    marks = withLabels(marks, sentence, [...(marks[sentence] ?? []), span.label]);
  }
  if (counts && Object.entries(countsOf(spans)).some(([name, count]) => counts[name] !== count)) return undefined;
  for (const name of Object.keys(task.traces[trace].row)) delete fields[name];
  return { marks, finished: true, labeller: String(labeller ?? fields.labeler ?? fields.annotator ?? "").trim() || ANONYMOUS, fields };
}

// The versions in a file's text, and its other rows. It throws if the file is none of this sample's.
function readLabels(text) {
  const rows = text.split(/\r\n?|\n/).flatMap((line, n) => {
    try {
      return line.trim() ? [{ ...JSON.parse(line.trim()) }] : [];
    } catch {
      throw new Error(`is not a file of labels, since line ${n + 1} is not JSON`);
    }
  });
  const traces = rows.map(traceOf);
  if (!rows.some((row, n) => traces[n] >= 0 && Array.isArray(row.spans))) throw new Error("was not saved from this sample");
  const inFile = distinct(rows.flatMap((row) => row.spans ?? []).map((span) => span?.label));
  const versions = rows.map((row, n) => versionOf(row, traces[n], inFile));
  return { incoming: versions.flatMap((version, n) => (version ? [[traces[n], version]] : [])), rest: rows.filter((_, n) => !versions[n]) };
}

