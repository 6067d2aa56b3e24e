# A judge for one node of eight 80 GB GPUs. Test it first: sotlab judge validate --judge THIS_FILE
model:
  name: Qwen/Qwen2.5-72B-Instruct
  engine: {tensor_parallel: 8, max_context: 16384}
