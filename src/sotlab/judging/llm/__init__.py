"""The `llm` judge: any speaker, held to JSON, and believed only where it quotes the text."""
