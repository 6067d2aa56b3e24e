// What a search matches: its words in either case, however their marks and spaces are typeset.
const SAME_MARKS = ["'‘’‚ʼ′", '"“”„«»″', "-‐‑‒–—−"];

function searchPattern(words, flags) {
  const parts = words.normalize().match(/\s+|\.\.\.|./gsu) ?? [];
  return new RegExp(parts.map(patternOf).join(""), `iu${flags}`);
}

function patternOf(part) {
  if (!part.trim()) return "\\s{1,40}"; // Unbounded, it would be slow on a reply that loops on spaces.
  if (part === "..." || part === "…") return "(?:\\.\\.\\.|…)";
  const marks = SAME_MARKS.find((same) => same.includes(part));
  if (marks) return `[${marks}]`;
  const decomposed = part.normalize("NFD");
  return decomposed === part ? part.replace(/[\\^$.*+?()[\]{}|/]/, "\\$&") : `(?:${part}|${decomposed})`;
}

// Whether an entry holds the words, in its name, its prompt or a transcript that is on screen.
function searchTest(words, sides) {
  const pattern = searchPattern(words, "");
  return ({ id, prompt = "", transcripts }) =>
    pattern.test(id) ||
    pattern.test(prompt) ||
    transcripts.some((transcript) => (!sides.length || sides.includes(transcript.name)) && transcript.messages.some(({ text }) => pattern.test(text)));
}

