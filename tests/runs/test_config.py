import pytest

from sotlab import UserError
from sotlab.runs.config import apply_overrides, read_config, validate
from sotlab.studies.demo.study import Config as DemoConfig


def load(tmp_path, text, *overrides):
    (tmp_path / "e.yaml").write_text("study: demo\n" + text)
    return validate(
        DemoConfig, apply_overrides(read_config(tmp_path / "e.yaml"), overrides), "e.yaml"
    )


def test_defaults_then_file_then_overrides(tmp_path):
    overrides = ["sae.k=8", "sae.learning_rate=1e-4", "selection.doses=[-1, 2]", "organism=null"]
    config = load(tmp_path, "sae: {k: 4, steps: 5}\nsampling: {top_p: 0.9}", *overrides)
    assert (config.sae.k, config.sae.steps, config.sae.learning_rate) == (8, 5, 1e-4)
    assert (config.selection.doses, config.organism) == ((-1, 2), None)
    assert config.sampling.max_tokens == DemoConfig(study="demo").sampling.max_tokens


def test_a_section_can_start_from_a_file_and_a_model_can_be_a_name(tmp_path):
    (tmp_path / "m.yaml").write_text("name: a/b\nengine: {eager: true, kind: vllm}")
    model = load(tmp_path, "model: {from: m.yaml, engine: {eager: false}}", "model=c/d").model
    assert (model.name, model.engine.kind, model.engine.eager) == ("c/d", "vllm", False)
    assert load(tmp_path, "model: a/b", "model.dtype=float16").model.name == "a/b"


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        (
            "",
            "sampling.temprature=1",
            "unknown key 'sampling.temprature'. Did you mean 'temperature'",
        ),
        ("rl: {step: 1}", "seed=0", "Did you mean 'steps'"),
        ("", "sampling.top_p=2", "sampling.top_p: Input should be less than or equal to 1"),
        ("", "sampling.temperature=.nan", "finite"),
        ("", "seed", "not an override"),
        ("", "steering.doses=[1", "not a YAML value"),
        ("", "steering.doses=[1, 2]", "give them by unit"),
        ("", "model.engine.kind=server", "engine.url is required"),
        ("", "model.engine.url=http://me:secret@127.0.0.1/v1", "^(?!.*secret).*api_key_env"),
        ("", "model.engine.vllm.quantization=fp8", "variant.quantization"),
        ("seed: 1\nseed: 2", "seed=0", "line 3.*given twice"),
        ("seed: [1", "seed=0", "e.yaml, line 2"),
        ("sae:\n\tk: 1", "seed=0", "line 3.*a tab"),
        ("seed:\xa01\nsmoke: true", "seed=0", "a no-break space"),
        ("model: {from: e.yaml}", "seed=0", "includes itself"),
        ("model: {from: gone.yaml}", "seed=0", "gone.yaml: cannot be read"),
    ],
)
def test_a_mistake_names_its_place(tmp_path, text, override, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, text, override)
