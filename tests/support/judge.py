"""A scripted llm judge behind the fake server."""

import json
import re

from sotlab.judging.personality import ITEMS
from support.server import chat_answer


def profile(expertise, **answers):
    return {"expertise": expertise} | dict.fromkeys(ITEMS, "neutral") | answers


def asked(body):
    """The names in the schema, the prompt, and the text to be judged."""
    prompt = body["messages"][0]["content"]
    text = re.search(r"<(text|problem)>\n(.*)\n</\1>", prompt, re.DOTALL)[2]
    return list(body["response_format"]["json_schema"]["schema"]["properties"]), prompt, text


def verdict(value, finish="stop"):
    return chat_answer(json.dumps(value), finish)


def careful(body):
    """Questions are questions and "wrong" is conflict. In the paper's wording, so is any sum."""
    names, prompt, text = asked(body)
    if names == ["complexity"]:
        return verdict({"complexity": 1 + len(text) % 7})
    if names == ["new_voices"]:
        voices = [profile("algebra"), profile("auditing", outgoing="strongly agree")]
        known = len(re.findall(r"^\d+\. \w+ \(", prompt, re.MULTILINE))
        return verdict({"new_voices": voices[known : 1 + ("?" in text)]})
    questions = re.findall(r"[A-Z][^.?\n]{0,100}\?", text)
    if names == ["turns"]:
        exchanges = re.findall(r"([A-Z][^.?\n]{0,100}\?) ([^.?\n]{1,100})", text)
        turns = [{"first_words": pair[i], "voice": i + 1} for pair in exchanges for i in (0, 1)]
        return verdict({"turns": turns})
    conflicts = re.findall(r"that's wrong|I disagree|You can't", text)
    if "in doubt" not in prompt:
        conflicts += re.findall(r"\d+ = \d+", text)[:3]
    found = {"question_answering": questions, "conflict": conflicts}
    return verdict({name: found.get(name, []) for name in names})
