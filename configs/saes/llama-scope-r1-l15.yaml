# The SAE of Kim et al., for DeepSeek-R1-Distill-Llama-8B. Its siblings number features differently.
release: llama_scope_r1_distill
id: l15r_800m_slimpajama
context: 1024
