"""Scripted team members of known behaviour, who answer a MaxCut or a knapsack."""

import json
import re

from support.scripted import behave


def shown(prompt, whose):
    """The solutions in a prompt under a heading that starts so."""
    return re.findall(rf"^{whose}[^\n]*:\n(\{{.*\}})$", prompt, re.MULTILINE)


def fresh(prompt, rng):
    key, size = re.search(r'\{"(\w+)": \[\.\.\.\]\}, with .* the (\d+) ', prompt).groups()
    return json.dumps({key: [int(rng.random() < 0.4) for _ in range(int(size))]})


def independent(prompt, rng):
    return (
        fresh(prompt, rng)
        if prompt.rstrip().endswith(("solution.", "have.", "reached."))
        else "Hm."
    )


def copier(prompt, rng):
    """Takes the solution with the best score that it is shown, its own included."""
    scored = re.findall(r"\(score ([\d.]+)[^\n]*:\n(\{.*\})$", prompt, re.MULTILINE)
    return max((float(s), text) for s, text in scored)[1] if scored else independent(prompt, rng)


def script(behaviour):
    """Every scripted model answers so. Returns the list that receives each prompt."""
    prompts = []

    def answer(call):
        prompts.append(call.messages[0]["content"])
        return behaviour(prompts[-1], call.rng)

    behave(answer)
    return prompts
