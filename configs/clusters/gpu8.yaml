# Nodes of eight GPUs with no network, as the paper.yaml files assume. Copy it, and fill in your own.
gpus_per_node: 8
gpu_memory: 80G
partition: gpu
# account: my-project
time: 24h
cpus: 8 # For each GPU, as is memory.
memory: 64G
offline: true # Run `sotlab download` first.
setup: |
  # module load cuda
  # export HF_HOME=/scratch/$USER/huggingface
cpu_jobs:
  partition: cpu
  time: 4h
stages:
  train: {time: 2d}
