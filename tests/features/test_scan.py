from dataclasses import fields

import pytest
import torch
from support.models import WIDTH

from sotlab import Model, Steering, UserError
from sotlab.engines.reference import reference_logprobs
from sotlab.engines.transformers_engine.loading import load_model
from sotlab.features.config import SearchConfig
from sotlab.features.contexts import histogram, top_contexts
from sotlab.features.hooks import sink_norm
from sotlab.features.readers import StreamReader
from sotlab.features.replay import replay
from sotlab.features.scan import Scan
from sotlab.features.search import screen, shortlist

FIXED_TEXT = ["It is late. We should go. The road is long. " * 8] * 3


def test_the_scan_equals_a_plain_count_over_every_token(bench):
    own = bench()
    scan, fired, flags, peaks = own.scan("selection"), [], [], []
    for text in own.passages("selection", own.scanning.tokens):
        for batch in own.batcher.batches([text], 1):
            fired.append(own.sae.encode(own.reader().read(batch.ids))[batch.real])
            flags.append(torch.stack([batch.is_target, batch.place < 4], -1)[batch.real])
            peaks.append(fired[-1].max(0).values)
    fired, (is_target, early) = torch.cat(fired), torch.cat(flags).T
    live = (fired > 0).sum(0) > 20
    contrast = (fired[is_target].mean(0) - fired[~is_target].mean(0)) / fired.std(0)
    onset = (fired[early] > 0).sum(0) / (fired > 0).sum(0)
    assert int(scan.tokens.sum()) == len(fired)
    assert torch.allclose(scan.density, (fired > 0).float().mean(0), atol=3e-4)
    assert torch.allclose(scan.onset_share[live], onset[live], atol=0.03)
    assert torch.allclose(scan.contrast[live].float(), contrast[live], atol=0.02)
    assert torch.allclose(scan.peaks, torch.stack(peaks).topk(5, dim=0).values, atol=1e-3)

    feature = int(scan.density.argmax())
    contexts = top_contexts(scan, feature, own.batcher.tokenizer)
    values = [context.values[context.peak] for context in contexts]
    assert values == pytest.approx(scan.peaks[:, feature].tolist(), rel=0.01)
    corpus = "\n".join(own.passages("selection", own.scanning.tokens))
    assert all(context.text in corpus for context in contexts)
    edges, counts = histogram(scan, feature)
    assert sum(counts) == pytest.approx(int((fired[:, feature] > 0).sum()), abs=2)
    assert edges[-2] <= scan.peaks[0, feature] < edges[-1]


def test_a_lead_is_the_token_before_a_marker_or_before_its_sentence(bench):
    own = bench()
    (batch,) = own.batches(["It is late. Oh, so it is! But wait, it is not. We go."])
    (ids,), (leads,) = batch.ids, batch.leads_to_target()
    before = [own.batcher.tokenizer.decode(ids[: at + 1]) for at in leads.nonzero()[:, 0]]
    assert [text.split()[-1] for text in before] == ["late.", "is!"]


def test_the_gradient_s_shortlist_takes_in_features_that_fire_before_and_on_the_target(bench):
    scan, alignment = bench().scan("selection"), torch.zeros(64)
    fire = [int(figure.nan_to_num().argmax()) for figure in (scan.lead, scan.contrast)]
    first, second = sorted(set(range(64)) - set(fire))[:2]
    alignment[first], alignment[second] = 0.9, 0.8
    found = shortlist(SearchConfig(route="gradient", candidates=4), scan, {}, alignment)
    assert found == [first, fire[0], second, fire[1]]


def test_shards_merge_to_the_same_scan_and_its_size_is_fixed(bench):
    whole, merged = (bench({"shards": n}).scan("selection") for n in (1, 3))
    smaller = bench({"tokens": 1024}).scan("selection")
    assert int(smaller.tokens.sum()) < int(whole.tokens.sum()) / 4
    for part in fields(Scan):
        ours, theirs = getattr(whole, part.name), getattr(merged, part.name)
        assert torch.equal(ours, theirs) or torch.allclose(ours, theirs, rtol=1e-9, atol=0)
        assert getattr(smaller, part.name).shape == ours.shape


def test_an_attention_sink_in_mid_sequence_is_masked(bench):
    own = bench()
    (batch,) = own.batches(["It is late, and we should go."])
    stream = own.reader().read(batch.ids)
    stream[0, 3] *= 100
    scan = Scan.empty(64, WIDTH, 2, "cpu")
    scan.add(own.sae, batch, stream, sink_norm(own.quality.median_norm), 0)
    assert int(scan.tokens.sum()) == int(batch.real.sum()) - 1
    assert scan.peaks.max() < own.sae.encode(stream)[0, 3].max() / 10


def test_a_planted_direction_is_recovered_by_training_scan_and_ranking(bench, monkeypatch):
    """It is added to the model's own activations, at the tokens of "Wait" and "Oh"."""
    own = bench(tokens=16384, features=256, k=8, steps=600, batch=256, learning_rate=4e-3, layer=1)
    torch.manual_seed(1)
    planted = torch.nn.functional.normalize(torch.randn(WIDTH), dim=0)
    batches = own.batches(list(own.passages("selection", 8192)))
    chosen = torch.cat([batch.ids[batch.is_target] for batch in batches]).unique()
    chosen = chosen[[len(own.batcher.tokenizer.decode(i).strip()) > 1 for i in chosen]]
    read_all = StreamReader.read_all

    def with_plant(self, ids, hooks):
        (stream,) = read_all(self, ids, hooks)
        size = 2 * stream.norm(dim=-1).median()
        return [stream + size * torch.isin(ids, chosen)[..., None] * planted]

    monkeypatch.setattr(StreamReader, "read_all", with_plant)
    best = shortlist(SearchConfig(), own.scan("selection"), {})[0]
    assert torch.cosine_similarity(own.sae.W_dec[best], planted, dim=0) >= 0.9
    assert int(own.scan("held_out").contrast.argmax()) == best


def test_the_screen_tells_a_feature_that_produces_markers_from_one_that_does_not(bench, tiny):
    own = bench()
    oh = own.batcher.tokenizer.encode(" Oh", add_special_tokens=False)[0]
    towards = load_model(Model(tiny()).files).lm_head.weight[oh].detach()
    own.sae.W_dec[:2] = torch.stack([-towards, towards])
    away, produces = screen(own, SearchConfig(), [0, 1], FIXED_TEXT)
    assert produces.chance > 2 * produces.plain_chance > 2 * away.chance
    assert produces.promoted[0] == " Oh"


def test_the_paper_s_route_needs_both_a_ratio_and_onset_firing():
    scan = Scan.empty(4, 1, 1, "cpu")
    scan.histogram[:, 0], scan.onsets[:] = 10, torch.tensor([9, 2, 9, 6])
    ratios = {0: 0.6, 1: 0.9, 2: 0.4, 3: 0.8}
    assert shortlist(SearchConfig(route="paper"), scan, ratios) == [3, 0]
    with pytest.raises(UserError, match="on 0 of 0 scanned tokens"):
        shortlist(SearchConfig(), scan, {})


@pytest.mark.parametrize("options", [{"scale": 3}, {"mode": "ablate", "tokens": "all"}])
@torch.no_grad()
def test_a_replay_reads_features_under_its_steering_and_perplexity_without(bench, tiny, options):
    own, model = bench(), load_model(Model(tiny()).files)
    prompt, reply, direction = [0, 50, 60], list(range(100, 130)), own.sae.W_dec[3]
    steering, classes = Steering(2, direction, **options), {"some": list(range(32))}
    found = replay(model, own.sae, 2, 1e9, prompt, reply, steering, [True] * len(reply), classes)
    plain = reference_logprobs(model, prompt, reply, None)
    assert found["log_perplexity"] == pytest.approx(-sum(plain) / len(plain), abs=1e-4)

    streams = []
    model.model.layers[3].register_forward_pre_hook(lambda _, x: streams.append(x[0][0, 3:]))
    reference_logprobs(model, prompt, reply, steering)
    counts = (own.sae.encode(streams[0])[:, :32] > 0).sum(0)
    shares = counts[counts > 0] / counts.sum()
    assert found["coverage_some"] == len(shares)
    assert found["entropy_some"] == pytest.approx(float(-(shares * shares.log()).sum()))
