# Given to `accelerate launch`, so that a user's own default config plays no part.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
mixed_precision: "no"
use_cpu: false
debug: false
