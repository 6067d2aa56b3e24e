# Small enough for two cores.
name: HuggingFaceTB/SmolLM2-135M-Instruct
