# A reasoning model that runs on a laptop, in 8 GB. With a GPU, set dtype to auto.
name: HuggingFaceTB/SmolLM3-3B
dtype: int8
