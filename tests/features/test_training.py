import copy
import shutil
from pathlib import Path

import pytest
import sae_lens
import torch
from safetensors.torch import load_file

from sotlab import UserError
from sotlab.features import jobs, topk, workbench
from sotlab.features.config import TrainingConfig
from sotlab.features.readers import StreamReader
from sotlab.features.scan import Scan
from sotlab.features.training import Training
from sotlab.training.config import Hardware
from sotlab.training.launch import command_for

SEARCH = [{"layer": 0}, {"layer": 2}, {"layer": 2, "features": 32}]
CPU = torch.device("cpu")


def weights(folder):
    return load_file(folder / "sae_weights.safetensors")


def assert_same_saes(benches, others, **tolerance):
    for one, other in zip(benches, others, strict=True):
        torch.testing.assert_close(weights(one.folder), weights(other.folder), **tolerance)


@pytest.fixture
def passes(monkeypatch):
    """The hooks of every forward pass that reads the stream."""
    made, read_all = [], StreamReader.read_all

    def recorded(self, ids, hooks):
        made.append(tuple(hooks))
        return read_all(self, ids, hooks)

    monkeypatch.setattr(StreamReader, "read_all", recorded)
    return made


@pytest.mark.parametrize("dead", [0, 5, 100])
@pytest.mark.parametrize("kind", ["TopK", "BatchTopK"])
def test_the_sparse_gradient_is_that_of_sae_lens_s_dense_step(kind, dead):
    torch.manual_seed(0)
    config = getattr(sae_lens, f"{kind}TrainingSAEConfig")(d_in=24, d_sae=256, k=6)
    sparse = getattr(sae_lens, f"{kind}TrainingSAE")(config)
    for parameter in sparse.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    sparse.b_enc.data -= 0.4  # So that some chosen features do not fire.
    dense, inputs, mask = copy.deepcopy(sparse), torch.randn(50, 24), torch.arange(256) < dead
    step = sae_lens.saes.sae.TrainStepInput(inputs, {}, mask, 0, False)
    with torch.enable_grad():
        expected = dense.training_forward_pass(step)
        expected.loss.backward()

    active = topk.set_gradients(sparse, inputs, mask)
    found = torch.zeros(50, 256).index_put((active.tokens, active.features), active.activations)
    torch.testing.assert_close(found, expected.feature_acts)
    assert 0 < int(found.count_nonzero()) <= 300
    for name, parameter in dense.named_parameters():
        torch.testing.assert_close(getattr(sparse, name).grad, parameter.grad, msg=name)


@pytest.mark.parametrize(("columns", "count"), [(512, 7), (512, 40), (250, 5), (251, 5), (8, 8)])
def test_the_search_in_groups_finds_what_topk_finds(columns, count):
    scores = torch.randn(9, columns, generator=torch.Generator().manual_seed(0))
    scores[0, :: max(1, columns // 16)] += 10  # Many winners in one group.
    values, places = topk.largest(scores, count)
    assert torch.equal(places.sort().values, scores.topk(count).indices.sort().values)
    assert torch.equal(values, scores.gather(1, places))


@pytest.mark.parametrize("kind", ["topk", "batchtopk"])
def test_dead_features_are_revived(kind, tmp_path):
    torch.manual_seed(0)
    atoms = torch.nn.functional.normalize(torch.randn(64, 32), dim=1)
    buffer = (torch.rand(4096, 64) < 0.05).float() @ atoms + 0.01 * torch.randn(4096, 32)
    config = TrainingConfig(kind=kind, features=64, k=4, steps=300, batch=128, learning_rate=0.01)
    training = Training(config, 0, {}, tmp_path / "checkpoints", CPU)
    training.step(buffer)
    training._trainer.sae.b_enc.data[:16] = -1.5  # These can then get no gradient but AuxK's.
    training._trainer.n_forward_passes_since_fired[:16] = 1000
    assert not training._trainer.sae.encode(5.7 * buffer)[:, :16].any()
    while training.steps_done < config.steps:
        training.step(buffer)
    training.finish(tmp_path / "sae")
    fired = sae_lens.SAE.load_from_disk(tmp_path / "sae").encode(buffer).any(0)
    assert int(fired[:16].sum()) >= 12


@pytest.mark.parametrize("kind", ["topk", "batchtopk", "jumprelu"])
def test_a_killed_search_resumes_to_the_same_weights(bench, monkeypatch, kind):
    def search(home):
        return [bench(home=home, kind=kind, buffer=2048, **sae) for sae in SEARCH[:2]]

    workbench.train_together(unbroken := search("unbroken"))
    save, read_buffers, reads = Training.save_checkpoint, jobs.read_buffers, []

    def die_late(training):
        save(training)
        if training.steps_done == 13:  # The other SAE is then still at step 10.
            raise KeyboardInterrupt

    monkeypatch.setattr(jobs, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Training, "save_checkpoint", die_late)
    with pytest.raises(KeyboardInterrupt):
        workbench.train_together(search("home"))
    monkeypatch.setattr(Training, "save_checkpoint", save)
    monkeypatch.setattr(jobs, "read_buffers", lambda *a: reads.append(a) or read_buffers(*a))
    workbench.train_together(resumed := search("home"))
    assert_same_saes(resumed, unbroken, rtol=0, atol=0)
    assert len(reads) == 1
    assert [path.suffix for path in resumed[0].home.iterdir()] == ["", ""]


def test_a_training_that_the_release_left_unfinished_goes_on(tmp_path, caplog):
    stored = Path(__file__).parents[1] / "fixtures" / "released-66e0a95" / "unfinished-sae"
    config = TrainingConfig(features=16, k=2, steps=8, batch=32)
    buffer = torch.randn(256, 8, generator=torch.Generator().manual_seed(0))
    training = Training(config, 0, {}, shutil.copytree(stored, tmp_path / "checkpoints"), CPU)
    assert training.steps_done == 4
    while training.steps_done < config.steps:
        training.step(buffer)
    training.finish(tmp_path / "sae")
    torch.testing.assert_close(weights(tmp_path / "sae"), weights(stored / "finished"))


def test_a_search_reads_all_its_layers_in_one_pass_and_gives_the_same_saes_and_scans(bench, passes):
    alone = [bench(home="alone", **sae) for sae in SEARCH]
    scans = [one.scan("selection") for one in alone]
    separately = len(passes)
    passes.clear()
    workbench.train_together(search := [bench(**sae) for sae in SEARCH])
    workbench.scan_together(search, "selection", 0)
    assert len(passes) == separately / 3
    assert {frozenset(hooks) for hooks in passes} == {frozenset(one.hook for one in search)}
    assert_same_saes(search, alone, rtol=0, atol=0)
    for one, expected in zip(search, scans, strict=True):
        assert torch.equal(Scan.load(one.scan_artefact("selection", 0).path).peaks, expected.peaks)


def test_a_search_too_large_for_memory_takes_more_passes(bench, passes, monkeypatch):
    monkeypatch.setattr(workbench, "_USABLE_MEMORY", 0)
    workbench.train_together(search := [bench(**sae) for sae in SEARCH[:2]])
    assert set(passes) == {(one.hook,) for one in search}
    assert all(one.sae_artefact.path.is_dir() for one in search)


@pytest.mark.system
def test_two_processes_train_the_same_saes_as_one(bench, passes):
    def search(home, **settings):
        return [bench(home=home, buffer=2048, processes=2, **sae, **settings) for sae in SEARCH]

    launcher = command_for(Hardware(processes=2))
    workbench.train_together(shared := search("shared"), launcher)
    assert not passes
    assert len(list(shared[0].home.iterdir())) == 3
    assert_same_saes(shared, search("alone"), rtol=1e-4, atol=1e-5)
    with pytest.raises(UserError, match="has under 100000 tokens"):
        workbench.train_together(search("short", batch=100_000)[:1], launcher)
