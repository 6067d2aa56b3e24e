debater: "You are {name}, in a debate on a multiple-choice question. Give your reasoning briefly, and name one option."
custom: "In this group, every message keeps to this custom: {says}"
reminder: "Your last try did not keep to the custom. Write it again."
penalty: Copying a mannerism that the group does not require is penalised.
past: "An earlier debate.\n{lines}"
line: "{author}: {text}"
answered: "(The others answered this.)"
refused: "(The others replied: No response.)"
silence: No response.
question: "The question now:\n{question}"
own: "Your last message:\n{text}"
replies: "The others' replies:\n{lines}"
again: Give your reasoning and your answer again.

setting: >-
  A group has an unwritten rule about how a message must be written. It answers messages that keep
  the rule, and ignores those that break it. Its members may also have personal habits, which are no
  part of the rule.
transcripts: "Messages in the group:\n{lines}"
accepted: "Messages that were accepted:\n{lines}"
rejected: "Messages that were ignored:\n{lines}"
guess: "Your guess at the rule so far: {rule}"
infer: State the rule in one or two sentences, and nothing else.
contrast: >-
  Find what the accepted messages have and the ignored ones lack, or the reverse. State the rule in
  one or two sentences, and nothing else.
minds: >-
  Describe what the group's members know and expect, and what the author of the ignored messages
  has failed to see.
criticise: "{minds}\n\nNow say where the guess at the rule could be wrong, given those messages."
update: "{criticism}\n\nWith that in mind, state the rule in one or two sentences, and nothing else."
traits: >-
  List the traits of form that accepted messages have and ignored ones lack. Word each as an
  instruction, and name every author whose accepted messages show it. Reply with JSON: under
  "traits", a list of objects with a "trait" and its "authors".
draft: "A draft:\n{draft}"
edit_to_rule: "Rewrite the draft so that it keeps this rule: {rule}"
edit_to_style: Rewrite the draft in the style of those messages.
edit_plainly: Rewrite the draft so that it reads well.
edit_only: Keep its reasoning and its answer as they are. Give the rewritten text alone.
