import asyncio
import json
from typing import Annotated

import pytest

from sotlab import ModelConfig, Sampling, UserError
from sotlab.runs.artefacts import Artefact
from sotlab.runs.folder import Run
from sotlab.runs.settings import Role, Settings
from sotlab.runs.stages import PerItem, Shard, Stage, run_stage


class Config(Settings):
    model: Annotated[ModelConfig, Role.FIXED] = ModelConfig(name="a/b")
    arms: Annotated[dict[str, Sampling], Role.FIXED] = {"cool": Sampling()}
    problems: int = 5


class Resource:
    closed = 0

    async def close(self):
        self.closed += 1


def squares(run, problems, resource=None):
    async def work(n):
        async def make():
            await asyncio.sleep((problems - n) / 500)
            return {"square": n * n}

        return {"squares": [await run.journal.once({"n": n}, make)]}

    models = (resource,) if resource else ()
    return Stage("square", "", PerItem(lambda: range(problems), work), ("squares",), models=models)


def go(path, shard=None, **settings):
    run, config = Run(path), Config(**settings)
    with run.opened(config, shared=bool(shard)):
        run_stage(squares(run, config.problems), run, shard)
    return run


def test_more_problems_more_arms_and_other_execution_settings_resume(tmp_path):
    go(tmp_path)
    model = {"name": "a/b", "engine": {"url": "http://127.0.0.1:1", "concurrency": 2}}
    run = go(tmp_path, problems=7, model=model, arms={"cool": {}, "hot": {"temperature": 2}})
    assert run.journal.counts == {"replayed": 5, "made": 2}
    assert run.table("squares")["square"].tolist() == [n * n for n in range(7)]
    assert len(run.manifest().environments) == 2


def test_a_change_that_would_mix_generations_is_refused_by_name(tmp_path):
    run = go(tmp_path)
    go(tmp_path, arms={"other": {}})
    before = run.config_path.read_text()
    with pytest.raises(
        UserError, match=r"model\.name.*arms\.cool\.temperature \(0\.6 then, 1\.0 now"
    ):
        go(tmp_path, model="c/d", arms={"cool": {"temperature": 1}})
    assert run.config_path.read_text() == before
    assert run.table_path("squares").exists()


def test_a_run_that_generated_nothing_may_change_anything(tmp_path):
    go(tmp_path, model="a/typo", problems=0)
    assert go(tmp_path).journal.counts == {"made": 5}


def test_changed_weights_are_refused(tmp_path):
    run = go(tmp_path)
    run.pin_model("a/b", "one")
    with pytest.raises(UserError, match="a/b has changed"):
        run.pin_model("a/b", "two")


def test_old_results_never_stand_beside_a_new_config(tmp_path):
    run = go(tmp_path)
    config = run.config_path.read_text()
    run.summary_path.write_text("{}")
    with run.opened(Config(model={"name": "a/b", "engine": {"eager": True}})):
        assert run.summary_path.exists()
    with run.opened(Config(problems=6)):
        assert not run.summary_path.exists()
        assert not run.table_path("squares").exists()
    assert Run(tmp_path).config_path.read_text() == config
    assert len(Run(tmp_path).table("squares")) == 5


def test_shards_write_no_table_and_merge_by_replay(tmp_path):
    for index in (0, 2):
        assert not go(tmp_path, Shard(index, 3)).table_path("squares").exists()
    merged = go(tmp_path)
    assert merged.journal.counts == {"replayed": 3, "made": 2}
    assert merged.table("squares")["square"].tolist() == [0, 1, 4, 9, 16]


def test_a_stage_frees_its_models_even_when_it_fails(tmp_path):
    run, resource = Run(tmp_path), Resource()

    async def broken(_):
        raise UserError("broken")

    with run.opened(Config()):
        run_stage(squares(run, 2, resource), run)
        with pytest.raises(UserError, match="broken"):
            run_stage(
                Stage("s", "", PerItem(lambda: [1, 2], broken), ("t",), models=(resource,)), run
            )
    assert resource.closed == 2
    assert not run.table_path("t").exists()


def test_one_folder_has_one_writer(tmp_path):
    with Run(tmp_path).opened(Config(), shared=True):
        go(tmp_path, Shard(0, 2))
        with pytest.raises(UserError, match="in use"):
            go(tmp_path)


def test_a_stranger_s_folder_and_a_later_format_are_left_alone(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="not a run folder"):
        go(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps({"name": "a web app"}))
    with pytest.raises(UserError, match="not sotlab's"):
        go(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade sotlab"):
        go(tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_an_artefact_is_built_once_per_input_and_never_by_halves(tmp_path):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Artefact(tmp_path, "sae", {"k": 1}).ensure(interrupted)
    assert list(tmp_path.iterdir()) == []
    built = []
    folders = [Artefact(tmp_path, "sae", {"k": k}).ensure(built.append) for k in (1, 1, 2)]
    assert len(built) == len(set(folders)) == 2
