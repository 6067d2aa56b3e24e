# The organism against a policy that RL made from it. Without `policy`, one is trained first.
study: organism.py
sampling: {temperature: 1, max_tokens: 96}
