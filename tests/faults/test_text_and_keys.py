"""A model's words stay words, and a key is written nowhere."""

import json
import logging
import sys

import pandas as pd
import pytest
from faults.processes import reply_to
from support.server import chat_answer

from sotlab import ModelConfig
from sotlab.cli import app, printing
from sotlab.runs.logfile import logging_to

KEY = "sk-made/for+this\\test-0123456789"
ACTIVE = "\x1b\x07\x9b\r\u202e\u2066\u2028"
HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b[31m\r[bold red]a[/nothing] :smile: \u202eb\u2066\u2028c"
LOGS_A_REPLY = """
import logging

from sotlab import ModelConfig, StudyConfig, user


class Config(StudyConfig):
    model: ModelConfig


def study(config, plan):
    speaker = plan.speaker(config.model)

    async def greet():
        reply = await speaker.reply([user("Hello.")], draw=0)
        logging.getLogger("sotlab").info("It said: %s", reply.text)
        return {"text": reply.text}

    plan.stage("greet", greet, speakers=[speaker])
"""


def written(folder):
    return [path.read_bytes() for path in folder.rglob("*") if path.is_file()]


def test_a_reply_acts_on_neither_the_terminal_nor_the_log(cli, server, tmp_path):
    server.answer = lambda _: chat_answer(HOSTILE)
    model = ["model=served", f"model.engine.url={server.url}"]
    (tmp_path / "logs_a_reply.py").write_text(LOGS_A_REPLY)
    (tmp_path / "e.yaml").write_text("study: logs_a_reply.py")
    code, out, err = cli("run", "e.yaml", *model, "--out", "run")
    log = (tmp_path / "run/log.txt").read_bytes().decode()
    assert code == 0, err
    assert not set(ACTIVE) & set(out + err + log)
    assert all("[bold red]a[/nothing] :smile:" in shown for shown in (err, log))


def test_a_user_s_text_acts_on_no_table_and_no_message(cli, tmp_path):
    (tmp_path / "t.jsonl").write_text(json.dumps({"text": "Hi.", "model": f"{HOSTILE}\nrow"}))
    (tmp_path / "bad.jsonl").write_text(json.dumps({HOSTILE: 1}))
    for arguments in (["t.jsonl"], ["t.jsonl", "--json"], ["bad.jsonl"]):
        _, out, err = cli("classify", *arguments)
        assert "[bold" in out + err
        assert not set(ACTIVE) & set(out + err)
        assert "\nrow" not in out


def test_ordinary_text_in_any_script_is_shown_as_it_is():
    text = "שלום\u200f مرحبا 你好 👩\u200d🔬\tnaïve\n"
    assert printing.printable(text) == text


def test_a_reply_cannot_pass_for_an_entry_of_the_log(tmp_path):
    with logging_to(tmp_path / "log.txt"):
        logging.getLogger("sotlab").info("%s", "a\n2026-01-01 00:00:00,000 INFO done")
    assert [line[0] for line in (tmp_path / "log.txt").read_text().splitlines()] == ["2", " "]


ECHOES = {
    "an error": lambda key: (500, f"bad header: {key}"),
    "an error, where it would be cut": lambda key: (400, f"{'x' * 435} {key}"),
    "a finish reason": lambda key: chat_answer("", finish=key),
    "a reply": lambda key: chat_answer(f"You sent {key}"),
    "a refusal": lambda key: (401, f"unknown key {key}"),
}


@pytest.mark.parametrize("echo", ECHOES)
def test_a_key_that_a_server_echoes_is_written_nowhere(
    cli, experiment, generate, server, tmp_path, monkeypatch, echo
):
    monkeypatch.setenv("LAB", KEY + "\n")
    server.answer = lambda body: reply_to(body) if body["seed"] % 2 else ECHOES[echo](KEY)
    code, out, err = cli(*experiment, *generate, "speakers.a.model.engine.api_key_env=LAB")
    assert (code, server.keys[0]) == (2 * (echo == "a refusal"), f"Bearer {KEY}")
    tables = [str(t.to_dict()) for t in map(pd.read_parquet, tmp_path.glob("run/tables/*"))]
    assert "sk-made" not in f"{out} {err} {tables} {written(tmp_path / 'run')}"


@pytest.mark.parametrize(
    "setting",
    [
        "model=http://me:sesame@127.0.0.1:1/v1",
        "model=http://127.0.0.1:1/v1?key=sesame",
        "model.engine.url=http://127.0.0.1:1/v1#sesame",
        "model={name: 'http://sesame@127.0.0.1:1', engine: {url: 'http://127.0.0.1:1'}}",
        "model={name: http://me:sesame@127.0.0.1:1",
        "model.engine.api_key_env=sk-sesame",
        "model.engine.api_key=sesame",
    ],
)
def test_a_key_in_a_config_is_refused_and_not_repeated(cli, tmp_path, setting):
    code, out, err = cli("demo", setting, "--out", "run")
    assert (code, "sesame" in out + err, (tmp_path / "run").exists()) == (2, False, False)


def test_the_python_api_does_not_repeat_it_either():
    with pytest.raises(ValueError, match="api_key_env") as refusal:
        ModelConfig(name="http://a:sesame@h")
    assert "sesame" not in str(refusal.value)


def test_a_bug_s_traceback_holds_no_key_and_no_escape(cli, tmp_path, monkeypatch, capsys):
    def broken(**_):
        with logging_to(tmp_path / "log.txt"):
            raise ZeroDivisionError(f"{KEY!r} https://me:sesame@host/?k=sesame {HOSTILE}")

    monkeypatch.setenv("HF_TOKEN", KEY)
    monkeypatch.setattr(app, "app", broken)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    with pytest.raises(ZeroDivisionError) as bug:
        cli()
    sys.excepthook(bug.type, bug.value, bug.tb)
    shown = capsys.readouterr().err + (tmp_path / "log.txt").read_bytes().decode()
    assert ("Traceback" in shown, shown.count("'[key]' https://[key]@host/?[key]")) == (True, 2)
    assert not set(ACTIVE) & set(shown)
