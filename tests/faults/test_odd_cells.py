"""Cells of labelled files and rollout logs that must not pass for a label or a reward."""

from sotlab.judging.labelled import read_labelled


def test_a_label_of_spaces_is_no_label(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("id, text, label\n1, Check it., verification\n1, So it is 4., \n")
    assert read_labelled(path)[0].marks == {(0, "verification")}


def test_an_infinite_reward_is_refused(cli, tmp_path):
    (tmp_path / "log.jsonl").write_text('{"step": 1, "output": "4", "score": Infinity}\n')
    (tmp_path / "e.yaml").write_text("study: emergence\nimported: {a: {rollouts: log.jsonl}}")
    code, _, err = cli("run", "e.yaml")
    assert code == 2 and "line 1: reward is inf" in err
