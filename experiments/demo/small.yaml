# The same run as `sotlab demo`. docs/config.md lists the keys.
study: demo
seed: 0
model:
  from: ../../configs/models/smollm2-135m.yaml
  engine: {batch_size: 24}
