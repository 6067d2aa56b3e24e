# The judge of Kim et al. Set GEMINI_API_KEY, and the limits of your account.
# Count the bill first: sotlab classify FILE --judge THIS_FILE --dry-run
model:
  name: gemini-2.5-pro
  engine:
    url: https://generativelanguage.googleapis.com/v1beta/openai
    api: gemini
    api_key_env: GEMINI_API_KEY
    concurrency: 32
    requests_per_minute: 150
sampling:
  reasoning_effort: low
  max_tokens: 16384 # Its thinking counts against this.
