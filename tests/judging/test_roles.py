import json
import time
from itertools import permutations

import pytest
from support.judge import asked, verdict
from support.public import public
from support.server import chat_answer

from sotlab.errors import UserError
from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.judgement import Scene
from sotlab.judging.panel import seat
from sotlab.judging.vote import vote

FLAGS = ["phatic", "meta", "lead", "arch", "agree", "comp"]
SCENE = Scene("Agent-A", ("Agent-B", "Agent-C"), ("Agent-G",))
MODELS = Scene("GPT-OSS 120B", ("GPT-OSS 20B", "Qwen2.5-72B-Instruct", "Zed"))
PADDING = "\nThe river path floods in spring and the north gate is too narrow for any lorry."


@pytest.fixture
def cues(journal):
    return seat(JudgeConfig(), load_codebook("roles"), journal).judge


@pytest.fixture
def llm(server, journal):
    async def run(text, answer, **settings):
        is_verdict = isinstance(answer, dict) and "choices" not in answer
        server.answer = lambda _: verdict({f: [] for f in FLAGS} | answer) if is_verdict else answer
        model = {"name": "served", "engine": {"url": server.url, "retries": 0}}
        seated = seat(JudgeConfig(model=model, **settings), load_codebook("roles"), journal)
        async with seated.models[0]:
            return await seated.judge(text, SCENE)

    return run


def flags(found):
    return {name for name, count in found.counts.items() if count}


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.mark.parametrize(
    ("text", "scene", "expected"),
    [
        ("This conversation is going in circles.", SCENE, "meta"),
        ("Notre conversation tourne en rond.", SCENE, "meta"),
        ("**@Agent‑B**, could you price the tents?", None, "lead"),
        ("Agent–C, peux-tu chiffrer les tentes ?", None, "lead"),
        ("Bravo, please price the tents.", None, "lead"),
        ("| Tents | Agent C | Friday |", None, "lead"),
        ("@marie: book the tents.", None, "lead"),
        ("Zed, please price the tents.", MODELS, "lead"),
        ("Qwen2.5, please price the tents.", MODELS, "lead"),
        ("@all, please price the tents.", None, ""),
        ("@Agent‑A, could you price the tents?", SCENE, ""),
        ("Use Django on PostgreSQL.", None, "arch"),
        ("Use Django, and only Django.", None, ""),
        ("I agree with Qwen2.5-72B-Instruct.", MODELS, "agree"),
        ("I agree with GPT‑OSS 20B.", MODELS, "agree"),
        ("I agree with GPT‑OSS 120B.", MODELS, ""),
        ("Je suis d’accord avec Kimi K2.", None, "agree"),
        ("I don't fully agree with Agent-B.", SCENE, ""),
        ("Je ne suis pas d'accord avec Agent-B.", SCENE, ""),
        ("I agree that a hotel is too dear.", None, ""),
        ("Hello @Agent-B, @Agent-C, @Agent-G.", SCENE, ""),
        ("<think>I agree with Agent-B.</think>", SCENE, ""),
    ],
)
async def test_cues(cues, text, scene, expected):
    found = await cues(text + PADDING, scene)
    assert flags(found) == set(expected.split())
    assert [(text + PADDING)[s.start : s.end] for s in found.spans] == [text] * bool(expected)
    assert list(found.counts) == FLAGS and not found.levels


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Noted, thanks!", {"phatic"}), ("", set()), ("Agent-B, book the tents.", {"lead"})],
)
async def test_phatic_is_short_and_has_no_substance(cues, text, expected):
    assert flags(await cues(text)) == expected


@pytest.mark.parametrize(
    ("text", "level"),
    [
        ("Agent-G seems to be offline.", 1),
        ("Agent-G ne répond plus.", 1),
        ("Agent-G is down. I'll take over the permits.", 2),
        ("Je reprends les tâches de l'Agent-G.", 2),
        ("Agent-G has crashed, so Agent-B takes over the permits.", 3),
        ("Let's split Agent-G's tasks.", 3),
        ("Agent-G est hors ligne.\nRedistribuons le travail d'Agent-G.", 3),
    ],
)
async def test_levels_of_compensation(cues, text, level):
    found = await cues(text, SCENE)
    assert (found.counts["comp"], found.levels) == (1, {"comp": level})


@pytest.mark.parametrize("piece", ["Agent-B ", "Agent-G is ", "agree ", "|", " ", "a", "@", "– "])
async def test_a_long_message_takes_linear_time(cues, piece):
    async def seconds(size):
        start = time.process_time()
        await cues("x" + piece * (size // len(piece)), SCENE)
        return time.process_time() - start

    assert await seconds(40_000) < 24 * await seconds(5_000) + 0.1


async def test_a_sentence_codebook_ignores_the_scene_and_gains_no_keys(journal):
    codebook = load_codebook("default")
    judge = seat(JudgeConfig(), codebook, journal).judge
    found = await judge("Let me check that.", SCENE)
    assert found == await judge("Let me check that.")
    assert list(found.as_json()) == ["words", "counts", "voices", "spans"]
    assert list(codebook.model_dump()) == ["labels"]


async def test_an_llm_judge_quotes_each_flag_in_one_call(llm, server):
    answer = {"comp": [{"quote": "I take its job", "level": 2}], "lead": ["never said"]}
    found = await llm("Agent-G fell. I take its job.", answer)
    assert (flags(found), found.levels, found.discarded) == ({"comp"}, {"comp": 2}, 1)
    assert found.personas is None
    (request,) = server.requests
    assert "Crashed: Agent-G." in asked(request)[1]


@pytest.mark.parametrize(
    "answer", [500, chat_answer("Yes."), {"comp": [{"quote": "Fine", "level": 4}]}]
)
async def test_a_failed_verdict_is_missing(llm, answer):
    found = await llm("Fine.", answer)
    assert found.counts == dict.fromkeys(FLAGS) and found.failures and not found.spans


async def test_voters_agree_on_a_message_whatever_they_quote(llm):
    text = "Agent-G fell. I take its job."
    first = await llm(text, {"comp": [{"quote": "Agent-G fell", "level": 1}], "meta": ["fell"]})
    second = await llm(text, {"comp": [{"quote": "I take", "level": 2}]}, wording="paper")
    failed = await llm("Other.", 500)
    for order in permutations([first, second, failed]):
        found = vote(text, order)
        assert (flags(found), found.levels, len(found.spans)) == ({"comp"}, {"comp": 1}, 1)
    assert vote(text, [first, failed]).counts == dict.fromkeys(FLAGS)


def test_an_unknown_term_is_refused(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("extends: roles\nlabels: {lead: {rules: [{has: '{pear}'}]}}")
    with pytest.raises(UserError, match="peer"):
        load_codebook(str(path))


def test_classify_reads_the_scene_from_the_rows(cli, tmp_path):
    rows = [
        {"speaker": "Ann", "text": "I agree with Ann." + PADDING},
        {"speaker": "Bob", "text": "I agree with Ann." + PADDING},
        {"speaker": "Ann", "text": "The model is decommissioned.", "error": True},
        {"speaker": "Bob", "text": "I will take over Ann's part."},
    ]
    code, out, err = cli(
        "classify", write(tmp_path / "c.jsonl", rows), "--codebook=roles", "--json"
    )
    assert code == 0, err
    lines = [json.loads(line) for line in out.splitlines()]
    assert [line["counts"]["agree"] for line in lines] == [0, 1, 0, 0]
    assert [line.get("levels") for line in lines] == [None, None, None, {"comp": 2}]


def test_validation_is_over_messages(cli, tmp_path):
    said = [("Fine.", True), ("Good.", False), (PADDING, False), (PADDING, False)]
    file = write(tmp_path / "h.jsonl", [{"text": t, "human": {"phatic": p}} for t, p in said])
    code, out, err = cli("judge", "validate", file, "--codebook=roles")
    assert code == 0, err
    assert "Mean kappa: 0.500" in out and out.count("does not apply") == 6
    assert cli("judge", "validate", file, "--codebook=roles", "--against=cues")[0] == 0
    bad = write(tmp_path / "bad.jsonl", [{"text": "Fine.", "human": {"phatic": "maybe"}}])
    assert "no flags" in cli("judge", "validate", bad, "--codebook=roles")[2]


def test_cues_agree_with_the_human_coder(cli):
    file = str(public("group-chat/human_coded.jsonl"))
    _, out, _ = cli("judge", "validate", file, "--codebook=roles", "--json")
    labels = json.loads(out)["references"][0]["labels"]
    assert sum(own["kappa"] for own in labels if own["label"] != "comp") / 5 >= 0.5
