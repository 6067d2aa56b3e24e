import json


def findings(run):
    return {f["name"]: f for f in json.loads((run / "summary.json").read_text())["findings"]}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}
