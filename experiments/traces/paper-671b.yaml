# paper.yaml with the paper's two largest models. It can go on in paper.yaml's run folder. Not run at this scale.
# Hardware: 1 node of eight 141 GB GPUs. Download: about 1,950 GB.
# Gated: meta-llama/Llama-3.3-70B-Instruct, meta-llama/Llama-3.1-8B-Instruct, and the dataset Idavidrein/gpqa.
from: paper.yaml
speakers:
  r1:
    model: {name: deepseek-ai/DeepSeek-R1-0528, engine: &node {tensor_parallel: 8, max_context: 24576}}
  v3:
    model: {name: deepseek-ai/DeepSeek-V3-0324, engine: *node}
pairs:
  r1-v3:
    arm: r1
    control: v3
    published: {from: published/r1-v3.yaml}
