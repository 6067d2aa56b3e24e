"""What a plug-in is seen to read, its arguments, and what is made again after an edit."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from sotlab.errors import UserError
from sotlab.judging.config import JudgeConfig
from sotlab.runs.config import apply_overrides, validate
from sotlab.runs.folder import Run
from sotlab.runs.plugins import keeping_code, load_function, plugin_digest, reads_of
from sotlab.runs.settings import Settings
from sotlab.societies.catalogue import load_protocol
from sotlab.training.config import RlConfig

STUDY = """
from sotlab import ModelConfig, ProblemsConfig, Sampling, StudyConfig, user

class Config(StudyConfig):
    model: ModelConfig
    problems: ProblemsConfig = {"sums": {"count": 2}}

def study(config, plan, label="plain"):
    async def ask(speaker, problem):
        return await speaker.reply([user(problem.question)], draw=problem.id)

    plan.generate("traces", ask, config.problems, {label: plan.speaker(config.model, Sampling())})
    plan.stage("note", lambda: [{"note": open("note.txt").read()}])
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("helper.py").write_text("VALUE = 1\n")
    Path("data.txt").write_text("1")
    yield
    sys.modules.pop("helper", None)


def plugin(body, top=""):
    Path("mine.py").write_text(f"{top}\ndef f():\n    {body}\n")


def call():
    return load_function("mine.py:f", "metric")()


@pytest.mark.parametrize(
    ("top", "body", "read"),
    [
        ("import helper", "return helper.VALUE", "helper.py"),
        ("", "from helper import VALUE; return VALUE", "helper.py"),
        ("", "return __import__('hel' + 'per').VALUE", "helper.py"),
        ("VALUE = int(open('data.txt').read())", "return VALUE", "data.txt"),
        ("import numpy", "return numpy.loadtxt('data.txt')", "data.txt"),
        (
            "from pathlib import Path",
            "return int(Path(__file__).with_name('data.txt').read_text())",
            "data.txt",
        ),
        (
            "from concurrent.futures import ThreadPoolExecutor as Pool",
            "return Pool().submit(lambda: int(open('data.txt').read())).result()",
            "data.txt",
        ),
    ],
)
def test_what_it_imports_or_opens_is_recorded_and_an_edit_takes_effect(top, body, read):
    plugin(body, top)
    assert call() == 1
    reads = reads_of(["mine.py:f"])
    assert (list(reads.files), reads.changed()) == ([read], [])
    Path(read).write_text(Path(read).read_text().replace("1", "2"))
    assert (reads.changed(), call()) == ([read], 2)


def test_a_new_file_that_it_would_find_is_a_change():
    plugin("return [open(name).read() for name in glob.glob('*.txt')]", "import glob")
    call()
    reads = reads_of(["mine.py:f"])
    Path("runs").mkdir()
    assert reads.changed() == []
    Path("more.txt").touch()
    assert reads.changed() == ["glob:*.txt"]


def test_weights_that_compiled_code_opens_are_recorded():
    import numpy as np
    from safetensors.numpy import save_file

    save_file({"w": np.ones(2)}, "probe.safetensors")
    plugin("return load_file('probe.safetensors')", "from safetensors.numpy import load_file")
    call()
    assert list(reads_of(["mine.py:f"]).files) == ["probe.safetensors"]


@pytest.mark.parametrize(
    "body",
    [
        "open('log.txt', 'a').write('x')",
        "seen = open('data.txt').read(); open('data.txt', 'w').write(seen + 'x')",
        "seen = open('data.txt').read(); open('t', 'w').write(seen + 'x'); "
        "os.replace('t', 'data.txt')",
        "db = sqlite3.connect('cache.db'); db.execute('create table if not exists t(a)'); "
        "db.execute('insert into t values (1)'); db.commit()",
        "os.system('echo $$ > out.txt'); open('out.txt').read()",
        "with tempfile.TemporaryDirectory() as d: open(d + '/a', 'w').close(); open(d + '/a')",
    ],
)
def test_nothing_rests_on_a_file_that_it_writes(body):
    plugin(body, "import os, sqlite3, tempfile")
    with keeping_code():
        for _ in range(3):
            call()
            assert reads_of(["mine.py:f"]).files == {}


def test_a_program_that_it_writes_and_imports_is_run_as_written():
    plugin(
        "open('helper.py', 'w').write('VALUE = 1' + '0' * next(COUNT)); "
        "sys.modules.pop('helper', None); import helper; return helper.VALUE",
        "import itertools, sys; COUNT = itertools.count(1)",
    )
    with keeping_code():
        assert (call(), call(), reads_of(["mine.py:f"]).files) == (10, 100, {})


def test_a_job_keeps_its_code_even_a_module_that_it_has_yet_to_import():
    plugin("import helper; return helper.VALUE")
    with keeping_code():
        key = plugin_digest("mine.py:f", "reward")
        plugin("return 3")
        Path("helper.py").write_text("VALUE = 2\n")
        assert (call(), plugin_digest("mine.py:f", "reward")) == (1, key)
    assert call() == 3


def test_a_file_that_changes_between_two_readings_stops_the_job():
    plugin("return open('data.txt').read()")
    with keeping_code():
        call()
        Path("data.txt").write_text("22")
        call()
        with pytest.raises(UserError, match=r"data\.txt changed while"):
            reads_of(["mine.py:f"])


def test_arguments_reach_the_function_and_its_key_and_can_be_overridden():
    Path("mine.py").write_text("def f(url, file, n=0): return url, n")
    arguments = {"url": "a://b/c.py:d", "file": "data.txt"}
    tree = {"reward": {"function": "mine.py:f", "args": arguments}}
    first = validate(RlConfig, tree, "test")
    second = validate(RlConfig, apply_overrides(first.model_dump(), ["reward.args.n=3"]), "test")
    assert load_function(second.rewards["f"], "reward")() == ("a://b/c.py:d", 3)
    assert plugin_digest(first.reward, "reward") != plugin_digest(second.reward, "reward")
    assert list(reads_of([first.reward]).files) == ["data.txt"]
    with pytest.raises(UserError, match=r"does not fit its `args`.*'m'"):
        load_function("mine.py:f(m=1)", "reward")
    with pytest.raises(UserError, match="a plain value"):
        load_function("mine.py:f(n=open('data.txt'))", "reward")


def test_a_function_needs_no_args_and_a_user_s_section_of_that_shape_is_left_alone():
    class Config(Settings):
        tool: dict

    section = {"function": "mine.py:f"}
    assert validate(RlConfig, {"reward": [section]}, "test").reward == ("mine.py:f",)
    assert validate(Config, {"tool": section}, "test").tool == section
    judge = validate(JudgeConfig, section | {"args": {"n": 1}, "personas": False}, "test")
    assert (judge.kind, judge.function) == ("function", "mine.py:f(n=1)")


def test_a_protocol_with_arguments_is_still_async():
    Path("mine.py").write_text("async def f(team, rounds): return rounds")
    assert asyncio.run(load_protocol("mine.py:f(rounds=2)")(None)) == 2


def test_a_run_follows_the_files_of_its_script_and_its_stages(cli):
    Path("study.py").write_text(STUDY)
    Path("note.txt").write_text("old")
    Path("fake.py").write_text(
        "def say(call, word):\n"
        "    open('calls.log', 'a').write('x')\n"
        "    return word + open('data.txt').read()\n"
    )
    config = {
        "study": {"function": "study.py:study", "args": {"label": "mine"}},
        "model": {"function": "fake.py:say", "args": {"word": "is "}},
    }
    Path("e.yaml").write_text(json.dumps(config))

    def results():
        code, _, err = cli("run", "e.yaml", "--out", "run")
        assert code == 0, err
        run = Run(Path("run"))
        (said,) = set(run.table("traces")["arm"] + " " + run.table("traces")["text"])
        return said, run.table("note")["note"][0], len(Path("calls.log").read_text())

    assert results() == results() == ("mine is 1", "old", 2)
    Path("note.txt").write_text("new")
    assert results() == ("mine is 1", "new", 2)
    Path("data.txt").write_text("2")
    code, _, err = cli("run", "e.yaml", "--out", "run", "--analyse")
    assert (code, "data.txt has changed" in err) == (2, True)
    assert results() == ("mine is 2", "new", 4)
    Path("data.txt").write_text("1")
    assert results() == ("mine is 1", "new", 4)


def test_a_module_keeps_its_state_when_the_working_folder_changes(tmp_path, monkeypatch):
    (tmp_path / "limited.py").write_text("LIMIT = 1\n\ndef limit():\n    return LIMIT\n")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    load_function("limited:limit", "metric").__globals__["LIMIT"] = 2
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert load_function("limited:limit", "metric")() == 2
    (tmp_path / "limited.py").write_text("def limit():\n    return 3\n")
    assert load_function("limited:limit", "metric")() == 3
