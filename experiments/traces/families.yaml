# Reasoning models of several families on the same problems, with no instruct twin. The traces are not
# part of sotlab: those here are from github.com/cpldcpu/MisguidedAttention (CC0), a row for each, with
# model, question_id, question and response.
study: traces
imported:
  traces: {path: data/misguided-attention.jsonl.gz}
control: deepseek-r1-0528
