"""The playground on a run with an SAE, which an earlier release stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.playground import playing

from sotlab import Reader, UserError, load_sae
from sotlab.engines.calls import user_turn
from sotlab.features.doses import Direction
from sotlab.play.subject import of_run
from sotlab.runs.folder import Run

RUN = Run(Path("runs/steering"))


@pytest.fixture
def chosen(released):
    return RUN.table("feature").iloc[0]


def found(client, query):
    return client.ask("search", sae="sae", query=query)["features"]


def setting_of(chosen, **rest):
    direction = {"name": "sae", "feature": int(chosen["feature"]), "dose": 1.5}
    return {"directions": [direction], "layer": Direction.of(chosen).layer} | rest


def test_the_page_starts_from_what_the_run_chose(on_run, chosen):
    start = on_run.status()["chosen"]
    assert (start["card"]["feature"], start["dose"]) == (chosen["feature"], chosen["dose"])
    assert found(on_run, "")[0] == start["card"]
    length = on_run.events(prompt="Hi", setting=setting_of(chosen))[0]["length"]
    assert length == pytest.approx(1.5 * chosen["median_norm"], rel=1e-5)
    contexts = on_run.ask("contexts", name="sae", feature=int(chosen["feature"]))["contexts"]
    assert contexts == json.loads(chosen["contexts"])


def test_features_are_found_by_token_word_explanation_and_number(on_run):
    peaks = {}
    for feature in range(48):
        contexts = on_run.ask("contexts", name="sae", feature=feature)["contexts"]
        peaks[feature] = [(own["tokens"], own["peak"]) for own in contexts]
    words = {f: {tokens[at].strip().lower() for tokens, at in own} for f, own in peaks.items()}
    word = max(set.union(*words.values()), key=lambda own: (len(own), own))
    assert {own["feature"] for own in found(on_run, word.upper())} == {
        feature for feature, own in words.items() if word in own
    }
    # A word of several tokens finds a feature that peaks on its second.
    feature, word = next(
        (feature, tokens[at - 1] + tokens[at])
        for feature, own in peaks.items()
        for tokens, at in own
        if 0 < at < len(tokens) - 1 and tokens[at].isalpha() and tokens[at - 1][:1] == " "
    )
    assert feature in [own["feature"] for own in found(on_run, word)]

    assert [(own["feature"], own["score"]) for own in found(on_run, "NIGHT")[:2]] == [
        (5, 0.75),
        (6, None),
    ]
    assert [own["feature"] for own in found(on_run, "night lighthouses")] == [5]
    assert found(on_run, "31")[0]["feature"] == 31
    assert found(on_run, "zyzzyva") == []
    assert "0 to 47" in on_run.refusal("contexts", name="sae", feature=48)


def test_a_token_s_features_are_read_under_its_own_arm_s_steering(on_run, chosen):
    trial = {"prompt": "Is it so?", "setting": setting_of(chosen)}
    reply, direction = on_run.replies(**trial)["steered"], Direction.of(chosen)
    ids, position = reply["ids"][:3], reply["prompt_tokens"] + 2
    sae, seen = load_sae(RUN.table("saes")["source"].item()), {}
    steerings = {"plain": None, "steered": direction.steering(1.5, "residual")}
    with Reader("model") as reader:
        for arm, steering in steerings.items():
            place = {"trial": trial, "sae": "sae", "arm": arm, "reply_ids": ids}
            cards = on_run.ask("firing", **place, position=position)["features"]
            values = reader.features(sae, user_turn("Is it so?"), ids, steering=steering)[-1]
            seen[arm] = {own["feature"]: own["activation"] for own in cards}
            assert seen[arm] == pytest.approx({n: values[n] for n in np.flatnonzero(values)}, 1e-3)
    assert seen["steered"][chosen["feature"]] > seen["plain"].get(chosen["feature"], 0)
    assert on_run.ask("firing", trial=trial, sae="sae", position=0)["is_sink"]
    assert "no token 999" in on_run.refusal("firing", trial=trial, sae="sae", position=999)


def test_a_topk_feature_colours_with_its_caveat(on_run, chosen):
    probe = {"name": "sae", "feature": int(chosen["feature"])}
    start, *events = on_run.events(prompt="Hi", setting=setting_of(chosen), probe=probe)
    means = {own["arm"]: np.mean(own["readings"]) for own in events if own["kind"] == "reply"}
    assert means["steered"] > max(means["plain"], means["random"])
    assert "as if no other feature" in start["probe"]


def test_an_sae_that_does_not_fit_or_is_of_another_model_is_flagged(released, tmp_path):
    copy = shutil.copytree("model", tmp_path / "tuned")
    with playing(of_run(RUN.path, [f"model={copy}"]), tmp_path) as client:
        unfit, foreign = client.status()["notices"]
    assert "does not fit" in unfit
    assert "was made for model" in foreign


def test_no_other_sae_is_trained_in_the_place_of_the_run_s(released):
    before = set(released.rglob("*"))
    with pytest.raises(UserError, match="checkpoints=FOLDER"):
        of_run(RUN.path, ["checkpoints=elsewhere"])
    with pytest.raises(UserError, match="sae cannot be changed"):
        of_run(RUN.path, ["sae.k=3"])
    with pytest.raises(UserError, match="which has no SAE"):
        of_run(Path("runs/norms"), [])
    assert of_run(RUN.path, ["model.dtype=bfloat16"]).model.dtype == "bfloat16"
    assert list(of_run(Path("runs/demo"), []).benches) == ["sae"]
    assert set(released.rglob("*")) == before
