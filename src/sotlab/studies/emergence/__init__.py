"""Does reward-only RL grow a society of thought, and does priming with dialogue speed it?"""
