// A trace's other versions: where one differs from that on screen, and the choice between them.

// The first version whose labeller has another. Those two are settled between themselves, before any other.
const doubledIn = (versions) => versions.find((version) => versions.some((other) => other !== version && isSamePerson(other, version)));

// The version to choose against that on screen.
function rivalOf(versions) {
  const [shown, ...others] = versions;
  return others.find(doubledIn(versions) ? (other) => isSamePerson(other, shown) : (other) => !other.settled);
}

const hasConflict = (versions) => Boolean(doubledIn(versions) ?? rivalOf(versions));

function differences(shown, rival) {
  const sentences = distinct([...Object.keys(shown.marks), ...Object.keys(rival.marks)]).map(Number);
  return sentences.filter((sentence) => !isSame(shown.marks[sentence], rival.marks[sentence])).sort((a, b) => a - b);
}

// By sentence, its labels, and then the rival's wherever they differ.
function tagsOf(versions) {
  const [shown, rival] = [versions[0], rivalOf(versions)];
  const tags = new Map(Object.entries(shown.marks).map(([sentence, names]) => [Number(sentence), names.map((name) => ({ name, text: name }))]));
  for (const sentence of rival ? differences(shown, rival) : []) {
    const theirs = (rival.marks[sentence] ?? ["no label"]).map((name) => ({ name, text: `other: ${name}`, isRival: true }));
    tags.set(sentence, [...(tags.get(sentence) ?? []), ...theirs]);
  }
  return tags;
}

// What to say of the other versions, and each choice with the versions that it leaves.
function choiceAmong(versions) {
  const [[shown, ...others], rival] = [versions, rivalOf(versions)];
  const described = (version) => `${labellerOf(version)}${version.finished ? "" : ", not finished"}`;
  const without = (version) => others.filter((other) => other !== version);
  if (!rival) {
    const showing = (other) => ["show", `Show ${labellerOf(other)}'s`, [other, ...without(other), { ...shown, settled: true }]];
    const doubled = doubledIn(versions);
    if (doubled) return { text: `Conflict: ${labellerOf(doubled)} has two versions.`, choices: [showing(doubled)] };
    const text = others.length ? `Also labelled by ${others.map(described).join("; ")}. Each finished version is saved.` : "";
    return { text, choices: others.map(showing) };
  }
  const choices = [
    ["mine", "Keep this one", [shown, ...without(rival)]],
    ["theirs", "Take the other", [rival, ...without(rival)]],
  ];
  if (!isSamePerson(shown, rival)) choices.push(["both", "Keep both", [shown, ...without(rival), { ...rival, settled: true }]]);
  const count = plural(differences(shown, rival).length, "sentence");
  return { text: `Conflict: this version (${described(shown)}) and the other (${described(rival)}) differ in ${count}.`, choices };
}

