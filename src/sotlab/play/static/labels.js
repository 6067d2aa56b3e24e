// The server's messages name config keys. The page shows them under its own labels.

const LABELS = {
  temperature: "Temperature",
  max_tokens: "Most tokens",
  draw: "Sample",
  prompt: "Prompt",
  system: "System prompt",
  name: "Name",
  layer: "Layer",
  directions: "Add to the residual stream",
  dose: "Dose",
  gate: "Gate",
  window: "Positions",
  only_at: "Words, or ids",
  when: "Only when",
  above: "is above",
  probe: "Colour by",
  words: "Words to count",
  markers: "Words to count",
  prompts: "Problems",
};

// What the engines and gates say, which a config file's user reads too.
const PHRASES = [
  [/^(“Gate”: )?only_at(:| is| names)/gm, "“Words, or ids”$2"],
  [/Give a token's id, sentence_ends or paragraph_ends\./, "Give its id, as #13, or choose sentence ends or paragraph ends."],
  [/^“Gate”: The window \[(\S+), (\S+)\]/gm, (_, start, stop) => `“Positions”: ${start}:${stop.replace("None", "")}`],
  [/^“Gate”: A window counts/gm, "“Positions” count"],
  [/Set tokens to prompt\b/, "Set “Gate: in” to the prompt"],
  [/^The probe of `when`/, "“Only when”"],
  [/^The steering scale \S+/, "The dose"],
  [/^The steering vector must be one row .*/, "The doses add up to far too much, or to almost nothing."],
  [/^The probe (bias|threshold) \S+/, "The level in “is above”"],
  [/(?<![\w.'"])max_tokens\b/g, "“Most tokens”"],
  [/^thinking_budget\b/, "The thinking budget"],
  [/, or raise engine\.max_context/, ""],
];

export function inPageWords(message) {
  const labelled = message.replace(/^(?:Not accepted|Sampling|The study): (?:([a-z_][\w.[\]'-]*): )?/gm, (_, path = "") => {
    const key = path.split(".").findLast((part) => Object.hasOwn(LABELS, part));
    return key ? `“${LABELS[key]}”: ` : path && `${path}: `;
  });
  return PHRASES.reduce((text, [phrase, words]) => text.replace(phrase, words), labelled);
}
