"""Gates and operations, against plain examples and against the reference's own arithmetic."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.stand_ins import PIECES, ids_of, marks

from sotlab import Probe, Steering, UserError
from sotlab.engines import reference
from sotlab.engines.interventions.gates import Gatekeeper
from sotlab.engines.interventions.hook import Pool, operate
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.interventions.wire import Carried
from sotlab.engines.steering import Chance
from sotlab.runs.hashing import digest

PUSH = Steering(0, [1.0, 0.0])


def opened(prompt, reply, in_reasoning=False, **gate):
    keeper = Gatekeeper([replace(PUSH, **gate).gate], marks, prompt, in_reasoning)
    return [*keeper.in_prompt, *keeper.follow(reply)]


@pytest.mark.parametrize(
    ("gate", "pieces", "expected"),
    [
        ({"only_at": "sentence_ends"}, ["3", ".", "14", " word", ".", "\n"], [4]),
        ({"only_at": "sentence_ends"}, ["2.", "3", ".5", "3", ".", "\n", "3", ".\n\n"], [5, 7]),
        ({"only_at": "sentence_ends"}, ["a", "?", '"', "\n", "\n", "a", "\n"], [1, 6]),
        ({"only_at": "paragraph_ends"}, ["a", "\n", "a", "\n", "\n", "a", ".\n\n"], [4, 6]),
        ({"tokens": "reasoning"}, ["a", "<think>", "a", ".</", "think", ">\n", "a"], [1, 2, 3, 4]),
        ({"tokens": "answer"}, ["<", "THINKING", ">", "a", "</think>", "a"], [0, 1, 4, 5]),
        ({"window": (1, 3)}, ["a"] * 5, [1, 2]),
        ({"window": (1, None), "only_at": ids_of("3")}, ["3", "a", "3"], [2]),
    ],
)
def test_a_gate_opens_where_a_reader_would_say(gate, pieces, expected):
    found = opened(ids_of("a", "a"), ids_of(*pieces), **gate)
    assert (np.flatnonzero(found) - 2).tolist() == expected


def test_a_prompt_that_only_mentions_the_tag_opens_no_reasoning():
    mention, turn = ids_of(" word", " ", "<think>", " word", "\n"), ids_of("a", "\n", "<think>")
    assert opened(mention, [0], None, tokens="reasoning")[-1] == 0
    assert opened(turn, [0], None, tokens="reasoning")[-1] == 1


texts = st.lists(st.integers(0, len(PIECES) - 1), min_size=1, max_size=14)
gates = st.fixed_dictionaries(
    {
        "tokens": st.sampled_from(["generated", "all", "prompt", "reasoning", "answer"]),
        "only_at": st.sampled_from([None, "sentence_ends", "paragraph_ends", (0, 4, 6)]),
        "window": st.sampled_from([None, (2, None), (0, 5)]),
        "when": st.sampled_from([None, Chance(0.5, seed=3)]),
    }
) | st.sampled_from(
    [{"tokens": "all", "window": (-2, None)}, {"tokens": "prompt", "window": (1, -1)}]
)


@given(gates, texts, texts, st.booleans())
def test_the_automaton_agrees_with_reading_the_text(gate, prompt, reply, in_reasoning):
    ids, steering = prompt + reply, replace(PUSH, **gate)
    context = ids, len(prompt), [PIECES[token] for token in ids], in_reasoning
    expected = [reference._selects(steering, at, *context) for at in range(len(ids))]
    assert opened(prompt, reply, in_reasoning, **gate) == expected


def test_a_chance_opens_at_its_rate_and_elsewhere_for_each_seed_and_prompt():
    def draws(rate=0.2, seed=0, prompt=(1,)):
        return np.array(opened(list(prompt), [0] * 5000, when=Chance(rate, seed))[1:], bool)

    assert draws().mean() == pytest.approx(0.2, abs=0.02)
    for other in (draws(seed=1), draws(prompt=[2]), np.roll(draws(), 1)):
        assert (draws() & other).mean() == pytest.approx(0.04, abs=0.01)
    assert (draws(0).any(), draws(1).all()) == (False, True)


@pytest.mark.parametrize("settings", [(1.5,), (np.nan,), ("0.1",), (0.1, -1), (0.1, 0.5)])
def test_an_unusable_chance_is_refused(settings):
    with pytest.raises(UserError, match="The chance's"):
        Chance(*settings)


def operated(stream, steerings, probes=(), gates=255):
    operations = Intervention(steerings, probes).operations[0]
    rows, stream = torch.arange(1, len(operations) + 1), torch.tensor(stream).float()
    pool = Pool(len(rows) + 1, len(stream), rows.device).put(rows, operations, torch.from_numpy)
    shift, readings, _ = operate(stream, pool, rows, torch.tensor(gates))
    return (stream + shift).tolist(), readings[len(rows) - len(probes) :].tolist()


@pytest.mark.parametrize(
    ("steerings", "expected"),
    [
        ([Steering(0, [2, 0, 0], 1, "cap")], [1, 4, 5]),
        ([Steering(0, [2, 0, 0], 7, "cap")], [3, 4, 5]),
        ([Steering(0, [2, 0, 0], 7, "clamp")], [7, 4, 5]),
        ([Steering(0, [2, 0, 0], 5), Steering(0, [1, 0, 0], 7, "cap")], [7, 4, 5]),
        ([Steering(0, [1, 0, 0], 7, "cap"), Steering(0, [2, 0, 0], 5)], [13, 4, 5]),
        ([Steering(0, own, mode="ablate") for own in ([1, 0, 0], [1, 1, 0], [0, 3, 0])], [0, 0, 5]),
        ([Steering(0, [1, 0, 0], 0.5, "ablate")] * 2, [1.5, 4, 5]),
        ([Steering(0, [0, 0, 2], 6, "clamp", encoder=Probe(0, [1, 0, 0], 1, 2))], [3, 4, 9]),
        ([Steering(0, [0, 0, 2], 6, "clamp", encoder=Probe(0, [1, 0, 0], 1, 4))], [3, 4, 17]),
        ([Steering(0, [0, 1, 0], when=Probe(0, [1, 0, 0], -2))], [3, 5, 5]),
        ([Steering(0, [0, 1, 0], when=Probe(0, [1, 0, 0], -3))], [3, 4, 5]),  # 0 is not above 0.
        ([Steering(0, [0, 1, 0], when=Probe(0, [1, 0, 0], threshold=3.5))], [3, 4, 5]),
        ([Steering(0, [0, 1, 0], when=Probe(0, [1, 0, 0], -4, threshold=-2))], [3, 4, 5]),
        # The probe is read before the first steering has turned its reading negative.
        ([Steering(0, [-9, 0, 0]), Steering(0, [0, 1, 0], when=Probe(0, [1, 0, 0]))], [-6, 5, 5]),
        (
            [
                Steering(0, [1, 0, 0], mode="ablate", when=Probe(0, [0, 0, 1])),
                Steering(0, [1, 1, 0], mode="ablate", when=Probe(0, [0, 0, -1])),
            ],
            [0, 4, 5],
        ),
    ],
)
def test_an_operation_does_what_it_says(steerings, expected):
    stream, readings = operated([3, 4, 5], steerings, [Probe(0, [1, 1, 1])])
    assert (stream, readings) == (pytest.approx(expected, abs=1e-5), pytest.approx([sum(expected)]))


modes = st.lists(st.sampled_from(["add", "ablate", "cap", "clamp"]), min_size=1, max_size=4)


@given(modes, st.integers(0, 3), st.integers(0, 1000))
def test_any_mix_of_operations_and_open_gates_matches_the_reference(chosen, bits, seed):
    random = np.random.default_rng(seed)
    steerings = [
        Steering(0, random.normal(size=12), random.normal(), mode, window=(n % 2, None))
        for n, mode in enumerate(chosen)
    ]
    acting = [own for n, own in enumerate(steerings) if bits >> n % 2 & 1]
    stream = random.normal(size=12)
    expected = reference._steered(torch.tensor(stream), steerings, acting)
    assert operated(stream, steerings, gates=bits)[0] == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("steerings", "message"),
    [
        ([PUSH] * 9, "Layer 0 has 9 steerings and probes, and the limit is 8"),
        ([replace(PUSH, layer=n) for n in range(97)], "97 steerings and probes"),
        ([replace(PUSH, layer=n, only_at=[n]) for n in range(9)], "9 different choices"),
        ([replace(PUSH, mode="ablate", only_at=[n]) for n in range(4)], "give them one gate"),
        ([PUSH, Steering(1, [1, 2, 3], source="v.npy")], "2 numbers, and v.npy has 3"),
        ([PUSH, Probe(0, [1, 0])], "not Probe"),
        ([replace(PUSH, when=Probe(0, [1, 0]))] * 8, "Layer 0 has 9 steerings and probes"),
    ],
)
def test_what_no_engine_can_do_is_refused(steerings, message):
    with pytest.raises(UserError, match=message):
        Intervention.of(steerings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"only_at": []}, "one or more token ids"),
        ({"only_at": ["\n"]}, "one or more token ids"),
        ({"only_at": "paragraph_end"}, "Did you mean 'paragraph_ends'"),
        ({"tokens": "thinking"}, "Choose from"),
        ({"window": (5, 5)}, "holds no position"),
        ({"window": (-1, None)}, "Set tokens to prompt"),
        ({"window": 5}, "as a slice"),
        ({"encoder": Probe(0, [1, 0])}, "goes with clamp"),
        ({"when": Probe(1, [1, 0])}, "comes after the steering"),
        ({"when": Probe(0, [1, 0, 0])}, "has 3 numbers"),
        ({"when": 0.5}, "a Probe or a Chance"),
    ],
)
def test_an_unusable_gate_names_its_fault(change, message):
    with pytest.raises(UserError, match=message):
        replace(PUSH, **change)


def test_plain_steering_keeps_its_released_key_and_its_flat_wire_form_is_read():
    plain = Intervention.of([Steering(3, [1.0, 2.0], 0.5, source="v.npy")])
    assert digest(plain.identity) == "6a2ae29838a9e1f7956eff020a0cb2f9"
    flat = {"steer_layer": 3, "steer_vector": "AACAPwAAAEA=", "steer_scale": 0.5}
    assert Carried.from_wire(flat).intervention.identity == plain.identity
    assert Carried(plain, in_reasoning=True).to_wire().keys() == {"steer_list", "steer_probes"}


def test_every_field_survives_the_wire_and_changes_the_key_and_the_salt():
    encoder = Probe(0, [1, 1], 2, 0.5)
    changes = [{}, {"only_at": [4]}, {"only_at": "sentence_ends"}, {"window": (1, None)}]
    changes += [{"mode": "clamp"}, {"mode": "clamp", "encoder": encoder}, {"tokens": "answer"}]
    changes += [{"when": when} for when in (encoder, Probe(0, [1, 1], 3), Chance(0.5))]
    changes += [{"when": Chance(0.5, seed=1)}, {"when": Chance(0.25)}]
    each = [Intervention([PUSH, replace(PUSH, **change)], [encoder]) for change in changes]
    for own in each:
        sent = json.loads(json.dumps(Carried(own, 7).to_wire()))
        assert Carried.from_wire(sent).intervention.identity == own.identity
    assert len({digest(own.identity) for own in each}) == len(each)
    assert len({own.cache_salt([1]) for own in each}) == len(each)
