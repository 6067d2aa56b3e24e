# One of OpenAI's reasoning models. Set OPENAI_API_KEY, and the limits of your account.
# Count the bill first: sotlab classify FILE --judge THIS_FILE --dry-run
model:
  name: gpt-5.6-terra
  engine:
    url: https://api.openai.com/v1
    api: openai
    api_key_env: OPENAI_API_KEY
    concurrency: 32
    requests_per_minute: 500
    tokens_per_minute: 500000
sampling:
  temperature: 1 # These models take no other.
  reasoning_effort: low
  max_tokens: 8192 # Its thinking counts against this.
