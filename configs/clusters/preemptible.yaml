# Short jobs on a queue that may take its nodes back. Each saves and is requeued.
from: gpu8.yaml
qos: preemptible
time: 4h
grace: 10m # Longer than a training step and its checkpoint.
requeues: 100
at_once: 4
stages:
  train: {time: 4h}
