from sotlab.runs.bundled import bundled


def test_it_writes_every_file_and_keeps_a_user_s_own(cli, tmp_path):
    lab = tmp_path / "lab"
    assert cli("init", "lab")[0] == 0
    for name in ("experiments", "configs"):
        for source in bundled(name).rglob("*.yaml"):
            copy = lab / name / source.relative_to(bundled(name))
            assert copy.read_bytes() == source.read_bytes()
    demo = lab / "experiments" / "demo"
    (demo / "small.yaml").write_text("mine")
    (demo / "gpu.yaml").unlink()
    (demo / "README.md").unlink()
    (demo / "README.md").symlink_to(tmp_path / "elsewhere")
    code, out, _ = cli("init", "lab")
    assert (code, out.count("Kept your"), "Wrote 1 " in out) == (0, 2, True)
    assert (demo / "small.yaml").read_text() == "mine"
    assert (demo / "gpu.yaml").exists()
    assert ((demo / "README.md").is_symlink(), (tmp_path / "elsewhere").exists()) == (True, False)


def test_a_file_in_the_way_is_named_before_anything_is_written(cli, tmp_path):
    (tmp_path / "configs").write_text("mine")
    code, _, err = cli("init", ".")
    assert (code, "configs is not a folder" in err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["configs"]
