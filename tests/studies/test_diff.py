"""`sotlab diff`, on tiny models with planted changes."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support.abstracts import answer_of
from support.manual import succeed
from support.models import LAYERS, WIDTH
from support.pairs import edited, plain_difference, plain_streams
from support.saes import RELEASE, serve_llama_scope
from support.scripted import behave

from sotlab import Reader, UserError, load_sae, load_vectors, open_run, user
from sotlab.plan.diff.prompts import read_prompts
from sotlab.plan.experiment import Experiment
from sotlab.runs.replaying import only_replaying

ROWS = [
    {"prompt": f"What is {n} and {n}?", "response": f"It is {n}. Wait, no. It is {2 * n} in all."}
    for n in range(1, 9)
]
SCRIPTED = [f"{side}.script=support.scripted:speak" for side in ("base", "trained")]


@pytest.fixture(autouse=True)
def no_page(monkeypatch, request):
    """Drawing takes most of the time, so only the tests that ask for `drawn` do it."""
    if "drawn" not in request.fixturenames:
        monkeypatch.setattr("sotlab.report.html.inline_image", lambda *_: "")


@pytest.fixture
def drawn():
    return True


def save(rows, name="prompts.jsonl"):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


def diff(cli, base, trained, *options, rows=ROWS, out="run"):
    succeed(cli, "diff", base, trained, "--prompts", save(rows), "--out", out, *options)
    return open_run(out)


def encoded(model, rows=ROWS):
    """Each row's ids, with its reply's start."""
    reader = Reader(model)
    pairs = (reader.encode([user(row["prompt"])], row["response"]) for row in rows)
    return [(rendered.ids + reply, len(rendered.ids)) for rendered, reply in pairs]


def mean_shift(base, trained, is_chosen=lambda _: True):
    texts = encoded(trained)
    _, shifts = plain_difference(base, trained, texts)
    pairs = zip(texts, shifts, strict=True)
    rows = [
        shift[place]
        for (ids, start), shift in pairs
        for place in range(start, len(ids))
        if is_chosen(ids[place])
    ]
    return np.mean(rows, axis=0)


def stacked(path):
    return np.array(list(load_vectors(path).values()))


def test_the_shift_and_the_kl_are_those_of_plain_transformers(cli, tiny, drawn):
    base, trained = tiny(), tiny(seed=1)
    run = diff(cli, base, trained, "block_tokens=60", "one_at_a_time=true")
    assert run.table("texts")["block"].nunique() > 2
    assert stacked("run/shift.safetensors") == pytest.approx(mean_shift(base, trained), abs=1e-4)
    kl, _ = plain_difference(base, trained, encoded(trained))
    assert run.findings.loc["kl", "estimate"] == pytest.approx(np.concatenate(kl).mean(), rel=1e-4)
    stored = run.table("texts").merge(run.table("kl"), on="problem").set_index("question")
    for row, expected in zip(ROWS, kl, strict=True):
        assert stored.loc[row["prompt"], "kl_by_token"] == pytest.approx(expected, abs=2e-4)

    # A label's share is that of the tokens of the one sentence that has it.
    label = run.table("labels-judge")["span_label"][0][0]
    sentence, inside = Reader(base).encode("a", " Wait, no.")[1], 0
    for (ids, start), values in zip(encoded(trained), kl, strict=True):
        first = ids.index(sentence[0], start) - start
        inside += values[first : first + len(sentence)].sum()
    share = run.findings.loc[f"kl_share.label.{label}", "level"]
    assert share == pytest.approx(inside / np.concatenate(kl).sum(), abs=1e-4)

    page = json.loads(Path("run/views.json").read_text())
    assert "the replies in the file of prompts" in page["sections"][0]["text"]
    [viewer] = (view for view in page["sections"][0]["views"] if view["kind"] == "viewer")
    entry = viewer["entries"][0]
    shading = entry["transcripts"][0]["messages"][-1]["readings"]["KL"]["values"]
    assert shading == pytest.approx(stored.loc[entry["prompt"], "kl_by_token"], rel=0.01)

    options = ["--vector", "run/shift.safetensors", "--layer", 1, "--dose", 1]
    assert "in the unit raw" in succeed(cli, "steer", base, "Hi", *options, "sampling.max_tokens=2")
    steering = load_vectors("run/shift.safetensors").steering(1, 1.0)
    assert steering.scale * steering.vector == pytest.approx(stacked("run/shift.safetensors")[1])


def test_a_change_at_one_token_is_found_with_its_shift(cli, tiny, tmp_path):
    [token] = Reader(tiny()).encode("a", ",")[1]

    def change(weights):
        weights["model.embed_tokens.weight"][token] += 0.3

    trained = edited(tiny(), tmp_path / "trained", change)
    run = diff(cli, tiny(), trained, "found_tokens=1")
    assert run.table("preceding_tokens")["token"][0] == ","
    share = run.findings.loc[f"kl_share.token-{token}"]
    assert share["planned"] and share["low"] > 0.2 and share["n"] == len(ROWS) / 2
    at_token = mean_shift(tiny(), trained, lambda other: other == token)
    assert stacked(f"run/shifts/token-{token}.safetensors") == pytest.approx(at_token, abs=1e-4)

    # Nothing is read twice, and only what the diff wrote is replaced or removed.
    shutil.copy("run/shift.safetensors", "run/shifts/mine.safetensors")
    with only_replaying():
        diff(cli, tiny(), trained, "found_tokens=1", "judge=null")
    diff(cli, tiny(), trained, "found_tokens=0")
    names = {path.stem for path in Path("run/shifts").glob("*.safetensors")}
    assert names == {"mine", "prompt_end", "sentence_ends"}
    code, _, err = cli("diff", tiny(), tiny(seed=1), "--prompts", "prompts.jsonl", "--out", "run")
    assert code == 2 and "other settings" in err


def test_two_copies_of_a_model_give_exactly_zero(cli, tiny, tmp_path):
    copy = shutil.copytree(tiny(), tmp_path / "copy")
    rows = [{"question": f"{n} + 1?", "answer": n + 1} for n in range(6)]
    run = diff(cli, tiny(), copy, "--grader", "math", "--smoke", rows=rows)
    assert len(run.table("kl")) == 4
    assert not stacked("run/shift.safetensors").any()
    assert not np.concatenate(run.table("kl")["kl_by_token"]).any()
    assert run.findings["estimate"].to_dict() == {"kl": 0}
    assert "The shift is zero" in Path("run/report.html").read_text()


@pytest.mark.parametrize("author", ["trained", "base"])
def test_both_read_the_tokens_that_one_sampled_under_one_template(cli, tiny, author):
    base, trained = tiny(template=None), tiny(seed=1, template="think")
    run = diff(cli, base, trained, "--replies", author, "sampling.max_tokens=5", rows=ROWS[:2])
    texts = run.table("texts")
    assert set(texts["arm"]) == {author}
    for row in texts.itertuples():
        assert row.prompt_ids.tolist() == Reader(trained).encode([user(row.question)], "")[0].ids
        assert row.edges[-1] == len(row.text) and row.in_reasoning
    calls = [json.loads(line) for path in Path("run/journal").iterdir() for line in path.open()]
    replies = [call["result"] for call in calls if "token_ids" in call.get("result", {})]
    assert sorted(r["token_ids"] for r in replies) == sorted(map(list, texts["reply_ids"]))
    assert sorted(r["prompt_tokens"] for r in replies) == sorted(map(len, texts["prompt_ids"]))


def test_models_that_cannot_be_compared_are_refused_by_name(cli, tiny, tmp_path):
    renamed = shutil.copytree(tiny(), tmp_path / "renamed")
    tokenizer = renamed / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace("<|end|>", "<|stop|>"))
    causes = {tiny(layers=1): f"{LAYERS} and 1 layers", renamed: "'<|end|>' and '<|stop|>'"}
    for other, cause in causes.items():
        code, _, err = cli("diff", tiny(), other, "--prompts", save(ROWS), "--out", "run")
        assert code == 2 and cause in err
        assert not Path("run").exists()


def test_checkpoints_are_read_in_order_and_a_lora_folder_is_merged(cli, tiny, tmp_path):
    import peft
    from transformers import AutoModelForCausalLM

    shutil.copytree(tiny(), tmp_path / "policy" / "checkpoint-9")
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(tiny()), config)
    adapted.save_pretrained(tmp_path / "policy" / "checkpoint-10")
    merged = shutil.copytree(tiny(), tmp_path / "merged")
    adapted.merge_and_unload().save_pretrained(merged)
    run = diff(cli, tiny(), "policy", "judge=null")
    by_step = run.table("kl").groupby("step", sort=False)["kl"].sum()
    assert by_step.index.tolist() == [9, 10] and by_step[9] == 0 < by_step[10]
    assert not stacked("run/shifts/step-9/reply.safetensors").any()
    expected = mean_shift(tiny(), str(merged))
    assert stacked("run/shift.safetensors") == pytest.approx(expected, abs=1e-4)


def test_features_are_ranked_by_their_change_and_the_sae_s_fit_is_checked(
    cli, tiny, tmp_path, monkeypatch
):
    serve_llama_scope(tmp_path, monkeypatch)
    base, trained = tiny(), tiny(seed=1)
    settings = json.dumps(RELEASE)
    run = diff(cli, base, trained, f"sae={settings}", "block_tokens=90", "one_at_a_time=true")
    sae, texts = load_sae(RELEASE["release"], RELEASE["id"]), encoded(trained)
    streams, features = [], []
    for model in (base, trained):
        read = zip(plain_streams(model, [ids for ids, _ in texts]), texts, strict=True)
        streams.append(torch.cat([stream[start:, 1] for (_, stream), (_, start) in read]).float())
        features.append(sae.encode(streams[-1].numpy()))
    change, table = features[1] - features[0], run.table("features")
    ranked = np.argsort(change.mean(0)).tolist()
    assert table["feature"].tolist() == ranked[::-1][:10] + ranked[:10]
    assert table["trained"][0] == pytest.approx(features[1].mean(0)[ranked[-1]], rel=1e-3)
    reply_ids = [token for ids, start in texts for token in ids[start:]]
    peak = Reader(base).chat.tokenizer.decode([reply_ids[change[:, ranked[-1]].argmax()]])
    assert f"«{peak}»" in table["contexts"][0][0]
    error = (sae.module(streams[1]) - streams[1]).square().sum()
    explained = 1 - error / (streams[1] - streams[1].mean(0)).square().sum()
    assert run.table("sae_fit")["explained_variance"][1] == pytest.approx(
        float(explained), abs=1e-3
    )

    def shrink(weights):  # Its stream stays under the SAE's thresholds.
        for name in weights:
            weights[name] *= 0.01

    small = edited(base, tmp_path / "small", shrink)
    assert "does not fit" not in Path("run/summary.json").read_text()
    diff(cli, base, small, f"sae={settings}", out="unfit")
    assert "The SAE does not fit the trained model" in Path("unfit/summary.json").read_text()


def test_the_causal_test_finds_a_planted_gain_on_problems_that_chose_nothing(cli, tiny, tmp_path):
    """A script answers for both models. It is right only with layer 1's shift at the comma."""
    [comma] = Reader(tiny()).encode("a", ",")[1]

    def change(weights):
        weights["model.embed_tokens.weight"][comma] += 0.3

    trained = edited(tiny(), tmp_path / "trained", change)
    rows = [{"prompt": f"Say {n}.", "answer": n, "grader": "math"} for n in range(40)]
    rows = [row | {"response": f"Well, it is {row['answer']} or so."} for row in rows]
    seen = []

    def answer(call):
        steering, level = call.steering, float(call.model == trained)
        if steering and steering.layer == 1 and steering.only_at == (comma,):
            seen.append(steering)
            level += steering.scale * np.allclose(steering.vector, seen[0].vector)
        return f"The answer is {call.prompt[4:-1] if level > 0.5 else -1}."

    behave(answer)
    run = diff(cli, tiny(), trained, *SCRIPTED, "causal.gates=1", "judge=null", rows=rows)
    findings = run.findings
    for name in ("gain_given", "gain_given_at_dose_1", "gain_taken"):
        assert findings.loc[name, ["level", "control_level"]].tolist() == [1, 0]
    given = findings.loc["accuracy: base with shift - base with random"]
    assert given["planned"] and given["low"] > 0.5 and given["n"] == 20
    told = answer_of("run")
    assert told.headline == "Training changed what comes after “,” more than the rest."
    assert "base model, at “,” with a dose of 1, raised accuracy" in told.text
    assert "raised accuracy: 100% against 0% with a random direction" in told.text
    assert "from the trained model lowered accuracy: 0% against 100%" in told.text
    texts, shifts = run.table("texts"), run.table("shifts")
    held_out = set(texts["problem"][texts["held_out"]])
    assert set(run.table("test-base")["problem"]) == held_out
    for table in ("search", "search-doses", "search-trained"):
        assert held_out.isdisjoint(run.table(table)["problem"])
    [used] = shifts.query(
        f"problems == 'choosing' and gate == 'token-{comma}' and layer == 1"
    ).vector
    assert seen[0].vector == pytest.approx(used) and len(used) == WIDTH
    norms = [np.linalg.norm(steering.vector) for steering in seen]
    assert norms == pytest.approx([norms[0]] * len(seen), rel=1e-5)


@pytest.mark.parametrize("by_any_direction", [0, 2])
def test_the_dose_is_chosen_and_the_control_has_a_search_of_its_own(cli, tiny, by_any_direction):
    """Training lowers a score by 12. The shift at layer 1 lowers it by 6 a dose, and a random
    direction does nothing there, but may at layer 0. One reply in four has no score."""
    base, trained = tiny(), tiny(seed=1)
    shifts = {}

    def answer(call):
        steering, score = call.steering, 30 if call.model == base else 18
        if steering:
            # The shift is asked for before any random direction.
            is_shift = np.allclose(
                steering.vector, shifts.setdefault(steering.layer, steering.vector)
            )
            effects = {(1, True): 6, (0, False): by_any_direction}
            score -= steering.scale * effects.get((steering.layer, is_shift), 0)
        return "none" if int(call.prompt[4:-1]) % 4 == 0 else str(score)

    behave(answer)
    Path("mine.py").write_text(
        "def score(_, text):\n    return None if 'n' in text else float(text)"
    )
    rows = [{"prompt": f"Say {n}.", "response": f"It is {n}."} for n in range(16)]
    settings = ["causal.gates=0", "causal.layers=[0, 1]", "judge=null", "--metric", "mine.py:score"]
    findings = diff(cli, base, trained, *SCRIPTED, *settings, rows=rows).findings
    levels = findings[["level", "control_level"]]
    assert levels.loc["score: trained - base"].tolist() == [18, 30]
    assert levels.loc["gain_given"].tolist() == [1, 3 * by_any_direction / 12]
    assert levels.loc["gain_given_at_dose_1"].tolist() == [0.5, 0]
    assert levels.loc["gain_taken"].tolist() == [0.5, 0]
    told = answer_of("run").text
    assert "with a dose of 2," in told
    assert "from 30 to 18, and a dose of 1, which is what training added, gives 24" in told


def test_a_base_model_with_the_same_template_stops_at_the_trained_one_s_end_token(
    cli, tiny, tmp_path
):
    trained = shutil.copytree(tiny(seed=1), tmp_path / "trained")
    chat = Reader(tiny()).chat
    [end] = chat.tokenizer.encode(",", add_special_tokens=False)
    ends = {"eos_token_id": [*chat.eos_ids, end]}
    (trained / "generation_config.json").write_text(json.dumps(ends))
    behave(lambda _: "It is 4, or so.")
    run = diff(cli, tiny(), trained, *SCRIPTED, "--replies", "base", "judge=null", rows=ROWS[:2])
    assert set(run.table("texts")["text"]) == {"It is 4"}


def test_the_variants_of_a_problem_are_on_one_side_of_the_split(cli, tiny):
    rows = []
    for n in range(4):
        rows += [{"prompt": f"Say {n}."}, {"prompt": f"SAY  {n}.", "system": "Be brief."}]
        rows += [{"prompt": f"{verb} {n + 4}.", "problem_id": n} for verb in ("Give", "Name")]
    rows = [row | {"response": "Yes."} for row in rows]
    texts = diff(cli, tiny(), tiny(seed=1), "judge=null", rows=rows).table("texts")
    held_out = texts["held_out"].groupby(texts["question"].str[-2]).sum()
    assert sorted(held_out) == [0] * 4 + [2] * 4


def test_a_gate_that_the_text_does_not_decide_is_refused(cli, tiny):
    options = ["--prompts", save(ROWS), "--out", "run", "gates={half: {when: {chance: 0.5}}}"]
    code, _, err = cli("diff", tiny(), tiny(seed=1), *options)
    assert code == 2 and "gates.half.when" in err


def test_no_gate_is_found_on_held_out_replies_when_no_other_can_be_read(cli, tiny, tmp_path):
    [comma] = Reader(tiny()).encode("a", ",")[1]

    def change(weights):
        weights["model.embed_tokens.weight"][comma] += 0.3

    trained = edited(tiny(), tmp_path / "trained", change)
    texts = diff(cli, tiny(), trained, "judge=null").table("texts")
    assert open_run("run").table("gates")["is_found"].any()
    held_out = set(texts["question"][texts["held_out"]])
    rows = [row if row["prompt"] in held_out else row | {"response": ""} for row in ROWS]
    run = diff(cli, tiny(), trained, "judge=null", rows=rows, out="other")
    assert len(run.table("kl")) == len(held_out)
    assert not run.table("gates")["is_found"].any()


def test_the_best_of_many_useless_shifts_shows_no_effect_on_other_problems(cli, tiny):
    def toss(call):
        steering = call.steering and call.steering.identity
        is_base = call.model == tiny()  # Its folder's name would change the draws at each run.
        return "!" * random.Random(str([is_base, call.prompt, steering])).randrange(10)

    behave(toss)
    Path("mine.py").write_text("def size(row, response):\n    return len(response)")
    rows = [{"prompt": f"Say {n}.", "response": f"Well, it is {n}. So."} for n in range(60)]
    run = diff(cli, tiny(), tiny(seed=1), *SCRIPTED, "--metric", "mine.py:size", rows=rows)
    causal = run.findings.filter(regex="^size: |^gain_", axis=0)
    assert len(causal) == 9 and causal["planned"].sum() == 2
    assert not (causal["q"] < 0.05).any()
    assert "no clear gain" in causal.loc["gain_given", "caveat"]


def test_a_study_of_your_own_gets_each_reply_s_kl_and_can_be_sharded(cli, tiny):
    Path("mine.py").write_text(
        "from sotlab import DiffConfig, StudyConfig\n"
        "class Config(StudyConfig): ...\n"
        "def study(config, plan):\n"
        "    settings = DiffConfig(judge=None, block_tokens=60)\n"
        f"    models = {tiny()!r}, {tiny(seed=1)!r}\n"
        f"    read = plan.section('a').diff(*models, {save(ROWS)!r}, settings)\n"
        "    plan.stage('mean', lambda: {'kl': read.read()['kl'].sum()})\n"
    )
    Path("mine.yaml").write_text("study: mine.py")
    run = ["run", "mine.yaml", "--out", "run"]
    assert "a.survey" in succeed(cli, *run, "--dry-run")
    for stage in (["a.texts"], ["a.survey"], *(["a.read", "--shard", f"{n}/2"] for n in (0, 1))):
        succeed(cli, *run, "--stage", *stage)
    with only_replaying():
        Experiment({"study": "mine.py"}, "mine", [], Path("run")).run_all()
    kl, _ = plain_difference(tiny(), tiny(seed=1), encoded(tiny()))
    assert open_run("run").table("mean")["kl"][0] == pytest.approx(sum(map(sum, kl)), rel=1e-4)
    assert Path("run/a.shift.safetensors").exists()


ORGANISM = """
from sotlab import DiffConfig, Hardware, RlConfig, StudyConfig

class Config(StudyConfig): ...

def study(config, plan):
    organism, puzzles = plan.organism(320)
    sizes = {"steps": 80, "problems_per_step": 8, "rollouts": 8, "max_tokens": 96}
    rl = RlConfig(**sizes, learning_rate=7e-5, schedule="linear", kl=0, reward="correct")
    training, watched = plan.organism_puzzles(640, held_out=False), plan.organism_puzzles(1)
    hardware = Hardware(rollouts="transformers", micro_batch=32)
    policy = plan.train("train", organism, training, watched, rl, hardware=hardware, raw=True)
    causal = {"layers": [0, 3], "problems": 96}
    sampling = {"temperature": 1, "max_tokens": 96}
    plan.diff(organism, policy, puzzles, DiffConfig(sampling=sampling, causal=causal))
"""


@pytest.mark.learning
def test_rl_on_the_organism_is_found_to_act_after_a_miss(cli):
    Path("organism.py").write_text(ORGANISM)
    Path("organism.yaml").write_text("study: organism.py")
    succeed(cli, "run", "organism.yaml", "--out", "run")
    run = open_run("run")
    first = run.table("preceding_tokens").iloc[0]
    assert first["token"] == " miss"
    assert run.findings.loc[f"kl_share.token-{first['id']}", "low"] > 0.2
    assert "The shift at “ miss”" in Path("run/report.html").read_text()
    assert run.findings.loc["accuracy: base with shift - base with random", "low"] > 0
    assert run.findings.loc["accuracy: trained less shift - trained less random", "high"] < 0


CHAT = [{"role": "system", "content": "Be brief."}, user("Hi")]
SHARED = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]


@pytest.mark.parametrize(
    ("name", "contents", "prompts", "replies"),
    [
        ("a.txt", "One\r\n\r\n Two \n", ["One", "Two"], []),
        ("a.jsonl", {"text": "Once upon"}, ["Once upon"], []),
        ("a.jsonl", {"question": "Hi", "text": " Yo"}, ["Hi"], [" Yo"]),
        ("a.jsonl", {"prompt": "Q: Hi\nA: ", "completion": "Yo"}, ["Q: Hi\nA: "], ["Yo"]),
        ("a.jsonl", {"prompt": CHAT, "reply": "Yo"}, [CHAT], ["Yo"]),
        ("a.jsonl", {"system": "Be brief.", "prompt": "Hi"}, [CHAT], []),
        ("a.jsonl", {"messages": CHAT}, [CHAT], []),
        ("a.jsonl", {"prompt": "Hi", "conversations": SHARED}, [[user("Hi")]], ["Yo"]),
        ("a.jsonl", {"question": "Hi", "choices": ["a", "b"], "answer": "a"}, ["Hi"], []),
        ("a.csv", "Prompt;Response\nHi;Yo\nHi;Hey\nBye;\n", ["Hi", "Bye"], ["Yo", "Hey", ""]),
        ("a.csv", "prompt,response\n7,\n", ["7"], []),
    ],
)
def test_a_file_gives_its_prompts_and_any_replies(tmp_path, name, contents, prompts, replies):
    (tmp_path / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    read = read_prompts(tmp_path / name, None)
    assert [problem.trl_prompt for problem in read.problems] == prompts
    assert [reply.text for reply in read.replies] == replies


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"prompt": "a", "response": "b"}, {"prompt": "c"}], "line 2: has no reply"),
        ([{"instruction": "a"}], "no prompt. Its fields are instruction"),
        ([{"messages": [{"role": "assistant", "content": "a"}]}], "no user's turn"),
        ([{"prompt": " "}], "Give text"),
        ([], "holds no prompts"),
    ],
)
def test_a_file_that_is_in_doubt_is_refused(tmp_path, rows, cause):
    with pytest.raises(UserError, match=cause):
        read_prompts(Path(save(rows, tmp_path / "a.jsonl")), None)


def test_replies_that_cannot_be_read_are_counted(cli, tiny):
    rows = [*ROWS[:2], {"prompt": "a", "response": ""}, {"prompt": "b", "response": "x y " * 900}]
    diff(cli, tiny(), tiny(seed=1), rows=rows)
    summary = json.loads(Path("run/summary.json").read_text())
    [kl] = (finding for finding in summary["findings"] if finding["name"] == "kl")
    assert kl["counts"]["missing"] == 2
    assert sum("are left out" in warning for warning in summary["warnings"]) == 2
