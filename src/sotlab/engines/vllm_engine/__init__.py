"""Stock vLLM with per-request steering, in process and as a server."""
