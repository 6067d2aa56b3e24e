# One of Google's models. Set GEMINI_API_KEY, and the limits of your account.
# Kim et al. judged with Gemini 2.5 Pro, which is retired.
# Count the bill first: sotlab classify FILE --judge THIS_FILE --dry-run
model:
  name: gemini-3.6-flash
  engine:
    url: https://generativelanguage.googleapis.com/v1beta/openai
    api: gemini
    api_key_env: GEMINI_API_KEY
    concurrency: 32
    requests_per_minute: 150
sampling:
  temperature: 1 # Google advises it for Gemini 3, which may loop at less.
  reasoning_effort: low
  max_tokens: 16384 # Its thinking counts against this.
