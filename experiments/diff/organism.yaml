# The organism against a policy that RL made from it. Give `seed` and `policy`.
study: organism.py
sampling: {temperature: 1, max_tokens: 96}
