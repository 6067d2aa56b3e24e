"""The example that cluster.md opens with, on a queue that the test holds."""

from support.manual import DOCS, blocks, commands, save_files, section, succeed

import sotlab


def test_the_example_goes_from_a_dry_run_to_a_report(lab, queue):
    (lab.folder / "fake.py").write_text("def speak(call):\n    return 'Is it 4? It is.'\n")
    example = section(DOCS / "cluster.md")
    save_files(example, lab.folder, "fake.py:speak")
    download, dry_run, smoke, submit, status = commands(*blocks(example, "sh"))
    succeed(lab.cli, *download)
    assert "Nothing was submitted" in succeed(lab.cli, *dry_run)
    assert queue.sent == []
    for words in (smoke, submit):
        succeed(lab.cli, *words)
        assert set(queue.run()) == {0}, queue.errors
    assert "Done. Report: runs/first/report.html" in succeed(lab.cli, *status)
    assert len(sotlab.open_run("runs/first").table("traces")) == 200
