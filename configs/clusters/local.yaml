# The Slurm that slurm/local.sh starts: one node with two CPUs and no GPU.
gpus_per_node: 0
cpus: 1
shards: 2
time: 2h
grace: 1m
setup: export OMP_NUM_THREADS=1
