"""Invented traces of two models, in which each sentence's true label is known."""

import json
import random
import re

from support.judge import verdict

SENTENCES = {
    None: ["Then {n} and {m} make {k}.", "The next term is {n}.", "So we carry the {m}."],
    "verification": ["Let me check {n} once more.", "Does {m} hold up under a recount."],
    "perspective_shift": ["Alternatively, start from {n}.", "A fresh route is to halve {m}."],
}
LOOK_ALIKE = "Alternatively, start from {n} as before."
"""No shift, though its wording is that of one."""
CHANCE = 0.12


def sentences(rng, look_alikes=0.0):
    """Each with its label."""
    labels = rng.choices(list(SENTENCES), [1 - 2 * CHANCE, CHANCE, CHANCE], k=10)
    for label in labels:
        form = (
            LOOK_ALIKE if not label and rng.random() < look_alikes else rng.choice(SENTENCES[label])
        )
        yield form.format(**{name: rng.randrange(10_000) for name in "nmk"}), label


def write_traces(path, problems, look_alikes=0.0):
    """The models do not differ, but `tuned` may use wording that fools a cheap judge."""
    rng = random.Random(0)
    with path.open("w") as file:
        for problem in range(problems):
            for model, share in (("base", 0), ("tuned", look_alikes)):
                text = " ".join(sentence for sentence, _ in sentences(rng, share))
                print(json.dumps({"problem_id": problem, "model": model, "text": text}), file=file)
    return path


def label_of(sentence):
    for label, forms in SENTENCES.items():
        if any(re.fullmatch(re.sub(r"\{.\}", r"\\d+", form), sentence) for form in forms):
            return label
    return None


def knowing_judge(body):
    """A strong judge behind the fake server, which is never wrong."""
    properties = body["response_format"]["json_schema"]["schema"]["properties"]
    text = body["messages"][0]["content"].rpartition("<text>\n")[2].rpartition("\n</text>")[0]
    if "1" in properties:
        lines = (line.split(". ", 1) for line in text.splitlines())
        labels = {number: label_of(sentence) for number, sentence in lines}
        return verdict({n: x if x in properties[n]["enum"] else "none" for n, x in labels.items()})
    found = re.findall(r"\S[^.]*\.", text)
    return verdict({name: [s for s in found if label_of(s) == name] for name in properties})
