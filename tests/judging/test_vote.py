from itertools import permutations

from sotlab.judging.judgement import Judgement, LabelledSpan
from sotlab.judging.vote import vote

TEXT = "One here. Two here. Three here."


def said(*starts, voices=None):
    spans = [LabelledSpan(start, start + 3, "conflict") for start in starts]
    return Judgement(6, {"conflict": len(spans)}, voices, spans)


FAILED = Judgement(6, {"conflict": None}, None, [], failures=["no reply"])


def test_a_sentence_needs_a_majority_in_any_order():
    judges = [said(0, 10, voices=1), said(4, 20, voices=3), said(14, voices=2)]
    results = [vote(TEXT, order) for order in permutations(judges)]
    assert [TEXT[s.start : s.end] for s in results[0].spans] == ["One here.", "Two here."]
    assert (results[0].counts, results[0].voices) == ({"conflict": 2}, 2)
    assert all(result == results[0] for result in results)


def test_a_tie_is_not_a_majority():
    assert vote(TEXT, [said(0), said(10)]).counts == {"conflict": 0}


def test_a_failed_judge_does_not_vote_against_and_too_many_leave_no_verdict():
    assert vote(TEXT, [said(0), said(0), said(), FAILED]).counts == {"conflict": 1}
    missing = vote(TEXT, [said(0), FAILED])
    assert (missing.counts, missing.spans) == ({"conflict": None}, [])
    assert missing.failures == ["no reply"]
