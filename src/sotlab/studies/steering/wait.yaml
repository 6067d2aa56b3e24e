instruction: As you work, stop {when} to say "{word}" and reconsider your last step.
# When, by the gate.
ungated: at least once
sentence_ends: now and then between two sentences
paragraph_ends: now and then between two paragraphs
words: now and then after you write {words}
reasoning: of your thinking
answer: of your final answer
