# Logged debates of open models on GSM8K, in the form of Du et al.'s code. No model runs.
# They are at github.com/lferreiraMD/slm_multiagent_debate (MIT). Each name ends in its number of agents.
study: interaction-tax
imported:
  llama-3_2-3b-x3:
    path: data/debates/gsm_Llama-3.2-3B_personas_agents3_rounds3.json.gz
    grader: math
  mistral-7b-x3:
    path: data/debates/gsm_Mistral-7B-Instruct-v0.3_personas_agents3_rounds3.json.gz
    grader: math
  mistral-7b-x5:
    path: data/debates/gsm_Mistral-7B-Instruct-v0.3_personas_agents5_rounds3.json.gz
    grader: math
  qwen2_5-32b-x7:
    path: data/debates/gsm_Qwen2.5-32B_temperatures_agents7_rounds3.json.gz
    grader: math
  qwen3-0_6b-x3:
    path: data/debates/gsm_Qwen3-0.6B_personas_agents3_rounds3.json.gz
    grader: math
  qwen3-0_6b-x5:
    path: data/debates/gsm_Qwen3-0.6B_personas_agents5_rounds3.json.gz
    grader: math
  qwen3-14b-x3:
    path: data/debates/gsm_Qwen3-14B_personas_agents3_rounds3.json.gz
    grader: math
  qwen3-14b-x5:
    path: data/debates/gsm_Qwen3-14B_personas_agents5_rounds3.json.gz
    grader: math
  vibethinker-1_5b-x3:
    path: data/debates/gsm_VibeThinker-1.5B_personas_agents3_rounds3.json.gz
    grader: math
  vibethinker-1_5b-x5:
    path: data/debates/gsm_VibeThinker-1.5B_personas_agents5_rounds3.json.gz
    grader: math
arm_names:
  llama-3_2-3b-x3: Llama-3.2-3B (3 agents)
  mistral-7b-x3: Mistral-7B (3 agents)
  mistral-7b-x5: Mistral-7B (5 agents)
  qwen2_5-32b-x7: Qwen2.5-32B (7 agents)
  qwen3-0_6b-x3: Qwen3-0.6B (3 agents)
  qwen3-0_6b-x5: Qwen3-0.6B (5 agents)
  qwen3-14b-x3: Qwen3-14B (3 agents)
  qwen3-14b-x5: Qwen3-14B (5 agents)
  vibethinker-1_5b-x3: VibeThinker-1.5B (3 agents)
  vibethinker-1_5b-x5: VibeThinker-1.5B (5 agents)
