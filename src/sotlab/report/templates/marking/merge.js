// Adds versions from elsewhere to the work. Nothing is replaced: where two differ, both stay.
const MERGED = {
  added: (count) => `${plural(count, "trace")} added`,
  known: (count) => `${counted(count)} already here`,
  beside: (count) => `${counted(count)} kept beside another labeller's`,
  conflict: (count) => `${counted(count)} in conflict with this page's, for you to settle`,
  carried: (count) => `${plural(count, "row")} of other traces, labels or sentences, not shown but saved again unchanged`,
};

// `earlier` are the same source's versions of this trace. Two people's rows in one file belong together.
function merged(versions, incoming, earlier) {
  const [shown, ...others] = versions;
  const alike = versions.filter((version) => isSame(version.marks, incoming.marks));
  const isUnsigned = (version) => !version.labeller && incoming.labeller === ANONYMOUS;
  if (alike.some((version) => !incoming.finished || (version.finished && (isSamePerson(version, incoming) || isUnsigned(version))))) return ["known", versions];
  const isItsDraft = alike.includes(shown) && !shown.finished && [ANONYMOUS, labellerOf(incoming)].includes(labellerOf(shown));
  if (isBlank(shown) || isItsDraft) return ["added", [incoming, ...others]];
  const hasCompany = earlier.some((version) => isSame(version.marks, shown.marks));
  const settled = (alike.includes(shown) || hasCompany) && !versions.some((version) => isSamePerson(version, incoming));
  return [settled ? "beside" : "conflict", [...versions, { ...incoming, settled }]];
}

// `incoming` has pairs of a trace and a version, and `rows` what the page cannot show. It returns what it did, in words.
function merge(source, incoming, rows = []) {
  const [edits, counts, earlier] = [new Map(), { carried: rows.length }, new Map()];
  for (const [trace, version] of incoming) {
    const [outcome, versions] = merged(edits.get(keyOf(trace)) ?? versionsOf(trace), version, earlier.get(trace) ?? []);
    edits.set(keyOf(trace), versions);
    earlier.set(trace, [...(earlier.get(trace) ?? []), version]);
    counts[outcome] = (counts[outcome] ?? 0) + 1;
  }
  edits.set("carried", distinct([...(store.get("carried") ?? []), ...rows.map((row) => JSON.stringify(row))]));
  change(`merging ${source}`, edits);
  const parts = Object.entries(MERGED).filter(([outcome]) => counts[outcome]);
  return `Merged ${source}: ${parts.map(([outcome, words]) => words(counts[outcome])).join("; ")}.`;
}

