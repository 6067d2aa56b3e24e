# A real PPO run of Qwen2.5-3B on Countdown, trained in verl by m9h/societies-of-thought. No model runs.
# Put its logged rollouts in data/replication/, a row for each with step, numbers, target and response.
study: emergence
imported:
  qwen: {rollouts: data/replication/ppo_rollouts.jsonl.gz, grader: countdown}

# sotlab's grader agrees with the run's own on 1,053 of the 1,079 rollouts. It refuses 25 that the
# run accepted, mostly for think tags that do not pair up. Nearly all the verification that `cues`
# counts here is the verdict on each trial.
