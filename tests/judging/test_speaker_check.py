import json
import random
import re
from types import SimpleNamespace

import pandas as pd
import pytest
from support.judge import asked, careful, profile, verdict

from sotlab.errors import UserError
from sotlab.judging.config import JudgeConfig, KnownSpeakers
from sotlab.judging.judgement import Judgement, Persona
from sotlab.judging.known_speakers import Chat, read_chats
from sotlab.judging.speaker_check import hear, score_speakers
from sotlab.plan.verdicts import Verdicts
from sotlab.stats.contrasts import Outcome

TRADES = ["Bread", "Nets", "Iron", "Wool"]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def messages(chats=12):
    """Chats of two to four speakers, each of whom talks only of one trade."""
    rng = random.Random(0)
    return [
        {"run": chat, "speaker": f"Agent-{seat}", "text": f"{TRADES[seat]} {rng.getrandbits(30)}."}
        for chat in range(chats)
        for _ in range(2)
        for seat in rng.sample(range(2 + chat % 3), 2 + chat % 3)
    ]


def listening(body):
    """A judge that tells the trades apart, and is careful with any other text."""
    names, _, text = asked(body)
    turns = re.findall(rf"(({'|'.join(TRADES)}) \d+)", text)
    if not turns:
        return careful(body)
    trades = sorted({trade for _, trade in turns})
    if names == ["new_voices"]:
        return verdict({"new_voices": list(map(profile, trades))})
    assert names == ["turns"]
    voiced = [{"first_words": words, "voice": trades.index(trade) + 1} for words, trade in turns]
    return verdict({"turns": voiced})


def judged(*spans_by_voice):
    personas = [Persona("", [], {}, list(spans)) for spans in spans_by_voice]
    return Judgement(0, {}, len(personas), [], personas)


@pytest.mark.parametrize(
    "rows",
    [
        [
            {"speaker": "Agent-A", "text": "<think>Hm.</think>Hi,\n\nagent\u2011b."},
            {"speaker": "Agent-C", "text": "Timed out", "error": True},
            {"speaker": "Agent-A", "text": "Well?"},
            {"speaker": "Agent-B", "text": "A cat."},
        ],
        [{"text": "Ann: Hi,\nBo.\nAnn: Well?\n**Bo:** A cat."}],
        [{"turns": [{"name": "A", "text": "Hi, Bo. Well?"}, {"name": "Bo", "text": "A cat."}]}],
        [{"text": "<think1>Hi, someone. Well?</think1>\n<think2>A cat.</think2> 4"}],
    ],
)
def test_every_form_becomes_one_block_without_names(tmp_path, rows):
    chats = read_chats(KnownSpeakers(file=write(tmp_path / "c.jsonl", rows)))
    assert [chat.text for chat in chats] == ["Hi, someone. Well? A cat."]
    assert [span for _, span in chats[0].turns] == [(0, 18), (19, 25)]
    assert chats[0].speakers == 2


def test_a_text_with_no_speakers_is_refused(tmp_path):
    with pytest.raises(UserError, match="speakers are not known"):
        read_chats(KnownSpeakers(file=write(tmp_path / "c.jsonl", [{"text": "So.\nNote: 4"}])))


def test_a_message_of_no_chat_is_refused(tmp_path):
    rows = [*messages(1), {"run": None, "speaker": "Agent-0", "text": "So."}]
    with pytest.raises(UserError, match="line 5: the field that names its chat is blank"):
        read_chats(KnownSpeakers(file=write(tmp_path / "c.jsonl", rows)))


def test_a_voice_is_matched_to_one_speaker_at_most():
    chat = Chat("a a a b b b b b", [(0, (0, 5)), (1, (6, 15))])
    assert hear(chat, judged([(6, 15)], [(0, 6)])).attributed == 1
    assert hear(chat, judged([(0, 6)], [(6, 10)], [(10, 15)])).attributed == 6 / 8
    alone = hear(chat, judged([(0, 15)]))
    assert (alone.attributed, alone.by_chance) == (5 / 8, 5 / 8)


def test_the_right_number_of_voices_in_the_wrong_places_does_not_pass(tmp_path):
    chats = read_chats(KnownSpeakers(file=write(tmp_path / "c.jsonl", messages(60))))
    rng = random.Random(0)

    def at_random(chat):
        starts = [word.start() for word in re.finditer(r"\S+", chat.text)]
        rng.shuffle(starts)
        spans = [(start, start + 1) for start in starts]
        return judged(*(spans[voice :: chat.speakers] for voice in range(chat.speakers)))

    check = score_speakers([hear(chat, at_random(chat)) for chat in chats])
    assert (check.exact.estimate, check.commonest) == (1, pytest.approx(1 / 3))
    assert "who says what" in check.fault


def test_validate_passes_a_judge_that_listens_and_not_the_cues(cli, server, tmp_path):
    server.answer = listening
    write(tmp_path / "c.jsonl", messages())
    judge = {"model": {"name": "served", "engine": {"url": server.url}}, "embedder": None}
    (tmp_path / "j.yaml").write_text(json.dumps(judge))
    command = ["judge", "validate", "--speakers", "c.jsonl"]
    check = json.loads(cli(*command, "--judge", "j.yaml", "--json")[1])["speakers"]
    assert check["passed"]
    for score in ("count_rho", "turn_rho", "exact", "attributed"):
        assert check[score]["estimate"] == pytest.approx(1)
    assert "must differ" in cli(*command, "--judge", "j.yaml", "--turns", 2)[1]
    assert "12 chats, 12 with no verdict. Not passed" in cli(*command)[1]


def test_a_user_s_comparison_of_diversity_has_the_caveat():
    unread = SimpleNamespace(records=list)
    verdicts = Verdicts(JudgeConfig(), None, unread, unread, unread, True, on_chats=(None,))
    rows = pd.DataFrame(
        {"problem": n, "arm": arm, "diversity_openness": level + n / 100 * level}
        for n in range(20)
        for arm, level in [("a", 1), ("b", 0)]
    )
    finding = verdicts.arms(rows).contrast("d", Outcome("diversity_openness", "D", None), "a", "b")
    assert (finding.excludes_zero, finding.is_clear) == (True, False)


def test_a_diversity_finding_is_doubted_unless_its_judge_passed(cli, server, tmp_path):
    server.answer = listening
    write(tmp_path / "good.jsonl", messages())
    write(tmp_path / "few.jsonl", messages(4))
    for name, line in [("asker", "Is it odd? It is. "), ("lister", "Then it is odd. ")]:
        rows = [{"question": f"Q{n}", "response": line + "On. " * n} for n in range(8)]
        write(tmp_path / f"{name}.jsonl", rows)
    llm = {"model": {"name": "served", "engine": {"url": server.url}}, "embedder": None}
    llm |= {"instruments": ["conversational"], "complexity": False}
    config = {
        "study": "traces",
        "imported": {name: {"path": f"{name}.jsonl"} for name in ("asker", "lister")},
        "pairs": {"p": {"arm": "asker", "control": "lister"}},
        "judges": {
            "passed": llm | {"known_speakers": {"file": "good.jsonl"}},
            "failed": llm | {"known_speakers": {"file": "few.jsonl"}},
            "unchecked": llm,
            "vote": {"voters": ["passed", "failed"]},
        },
    }
    (tmp_path / "e.yaml").write_text(json.dumps(config))
    code, _, err = cli("run", "e.yaml", "--out", "run")
    assert code == 0, err
    findings = json.loads((tmp_path / "run" / "summary.json").read_text())["findings"]
    caveats = {finding["name"]: finding["caveat"] for finding in findings}
    for measure in ("personas", "diversity.extraversion"):
        assert caveats[f"passed.p.{measure}"] == ""
        assert "unchecked" in caveats[f"unchecked.p.{measure}"]
        assert "did not pass" in caveats[f"failed.p.{measure}"]
        assert "did not pass" in caveats[f"vote.p.{measure}"]
    assert "unchecked" not in caveats["unchecked.p.rate.question_answering"]
