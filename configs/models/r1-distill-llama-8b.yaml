# The model that Kim et al. steer, at layer 15.
name: deepseek-ai/DeepSeek-R1-Distill-Llama-8B
engine:
  max_context: 8192
  steer_layers: [15]
