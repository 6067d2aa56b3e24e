"""False alarms: every study over many seeds, with scripted speakers who are all alike."""

import argparse
import json
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.models import build, linked
from support.nulls import null_findings, worlds

from sotlab.plan.loading import STUDIES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help="By default, all.")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--sizes", type=int, nargs="+", default=[6, 24])
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        weights = str(build(Path(folder), "llama", layers=2))
        for size in options.sizes:
            for study in options.studies or [name for name in STUDIES if name != "diff"]:
                with TemporaryDirectory() as scratch, chdir(scratch):
                    world = worlds(size, linked(weights, Path(scratch)))[study]
                    runs = [null_findings(world, seed) for seed in range(options.seeds)]
                findings = [finding for run in runs for finding in run]
                clear = [finding.name for finding in findings if finding.is_clear]
                excluding = sum(finding.excludes_zero for finding in findings)
                row = {"study": study, "n": size, "findings": len(findings)}
                shares = {
                    "exclude_zero": excluding / len(findings),
                    "clear": len(clear) / len(findings),
                }
                print(json.dumps(row | shares | {"which": sorted(set(clear))}), flush=True)


if __name__ == "__main__":
    main()
