# A real PPO run of Qwen2.5-3B on Countdown, trained in verl by m9h/societies-of-thought. No model runs.
# Put its logged rollouts in data/replication/, a row for each with step, numbers, target and response.
study: emergence
imported:
  qwen: {rollouts: data/replication/ppo_rollouts.jsonl.gz, grader: countdown}
