# Four models' traces on 119 problems, from jinulee-v/reasoningflow. They are not part of sotlab:
# put a JSONL file for each in data/, with question_id, question, correct_answer and response.
study: traces
imported:
  r1: {path: data/DeepSeek-R1.jsonl, grader: math, answer_column: correct_answer}
  v3: {path: data/DeepSeek-V3.jsonl, grader: math, answer_column: correct_answer}
  qwq: {path: data/QwQ-32B.jsonl, grader: math, answer_column: correct_answer}
  qwen: {path: data/Qwen2.5-32B-Instruct.jsonl, grader: math, answer_column: correct_answer}
pairs:
  r1-v3:
    arm: DeepSeek-R1
    control: DeepSeek-V3
    published: {from: published/r1-v3.yaml}
  qwq-qwen:
    arm: QwQ-32B
    control: Qwen2.5-32B-Instruct
    published: {from: published/qwq-qwen.yaml}

# Nine of V3's traces stop in mid-sentence, and eight loop. No interval in README.md's table changes
# sides of zero without them. Only the 30 AIME problems have answers, and 9 of QwQ's traces on those
# were cut off. The trained judge learnt from Gemini's labels of other R1 traces, and from no
# instruct model's text. It takes a shift to be a change of method.
