"""Small files of invented problems, in each benchmark's real columns and file type."""

import json

import pandas as pd

ROWS = 6


def _bbh(i):
    return {"input": f"Which is {i}?\nOptions:\n(A) {i + 1}\n(B) {i}", "target": "(B)"}


def _gpqa(i):
    wrong = {f"Incorrect Answer {n}": f"wrong {n}" for n in (1, 2, 3)}
    return {"Question": f"What binds to site {i}?", "Correct Answer": "None", **wrong}


def _math_hard(i):
    solution = f"First \\boxed{{0}} fails, so it is $\\boxed{{\\frac{{{i}}}{{7}}}}$."
    kind = ["Algebra", "Counting & Probability"][i % 2]
    return {"problem": f"Find {i}/7.", "level": "Level 5", "type": kind, "solution": solution}


def _mmlu_pro(i):
    return {
        "question_id": i,
        "question": f"Pick {i}.",
        "options": [f"option {n}" for n in range(10)],
        "answer": "ABCDEFGHIJ"[i],
        "answer_index": i,
        "cot_content": "",
        "category": ["law", "computer science"][i % 2],
        "src": "invented",
    }


def _musr(i):
    return {
        "narrative": f"The lamp in room {i} broke.\nOnly the cat was in.",
        "question": "Who broke it?",
        "choices": "['The dog', \"The cook's cat\"]",
        "answer_index": 1,
        "answer_choice": "The cook's cat",
    }


def _ifeval(i):
    return {
        "key": i,
        "prompt": f"Say 'pear' and use no comma. ({i})",
        "instruction_id_list": ["punctuation:no_comma", "keywords:existence"],
        "kwargs": [{}, {"keywords": ["pear"]}],
    }


def _gsm8k(i):
    return {"question": f"What is {i} and 1,000?", "answer": f"Add <<{i}+1000>>.\n#### 1,00{i}"}


_FILES = {
    "bbh": ("navigate.json", _bbh),
    "gpqa": ("gpqa_diamond.csv", _gpqa),
    "math_hard": ("math.jsonl", _math_hard),
    "mmlu_pro": ("test-00000-of-00001.parquet", _mmlu_pro),
    "musr": ("murder_mysteries.csv", _musr),
    "ifeval": ("input_data.jsonl", _ifeval),
    "gsm8k": ("gsm8k.parquet", _gsm8k),
    "countdown": ("countdown.parquet", lambda i: {"target": 5 + i, "nums": [2, 3, i]}),
    "claims": ("claims.csv", lambda i: {"statement": f"Tax rose by {i}%.", "label": i}),
    "sums": ("sums.jsonl", _mmlu_pro),
    "own": ("own.csv", lambda i: {"question": f"Halve {i}.", "grader": "math", "answer": i / 2}),
}


def write_benchmark(folder, name):
    file, row = _FILES[name]
    path, rows = folder / file, [row(i) for i in range(ROWS)]
    if path.suffix == ".json":
        path.write_text(json.dumps({"canary": "none", "examples": rows}))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        getattr(pd.DataFrame(rows), f"to_{path.suffix[1:]}")(path, index=False)
    return path
