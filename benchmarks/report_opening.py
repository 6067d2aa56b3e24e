"""How long Chromium takes to open the report of a large run of the study `traces`, offline.

The given run's judged traces are copied under new problem ids until there are enough. The study's
own analyses then write the report, which is opened by a link to its viewer. Needs
the `dev` extra, and chromium on PATH.

Run it in the folder where the run was made. The manual's figures are for traces of 10,800
characters on average (jinulee-v/reasoningflow), where the page is 11 MB and the folder beside it
292 MB. Times under two seconds are medians of five, and the others are single runs.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from playwright.sync_api import Page as Tab
from playwright.sync_api import expect, sync_playwright

from sotlab.plan.analysis import Report
from sotlab.plan.experiment import Experiment
from sotlab.report.html import write_report
from sotlab.report.shelves import FOLDER
from sotlab.report.views import Page
from sotlab.runs.config import read_config
from sotlab.runs.folder import Run
from sotlab.runs.manifest import hardware
from sotlab.stats.finding import Summary

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
TRACE = ".column .text"
PATIENCE_MS = 600_000


def enlarge(run: Run, traces: int) -> dict[str, float]:
    small = run.table("traces")
    copies = math.ceil(traces / len(small))
    for path in run.path.glob("tables/*.parquet"):
        if "problem" in (table := pd.read_parquet(path)):
            renamed = (table.assign(problem=table["problem"] + f"/{n}") for n in range(copies))
            pd.concat(renamed).to_parquet(path, index=False)
    experiment = Experiment(read_config(run.config_path), str(run.config_path), [], run.path)
    analyses = []
    for report in [step for step in experiment.plans[0].steps if isinstance(step, Report)]:
        started, cpu = time.perf_counter(), time.process_time()
        analyses += report.sections({})
    page = Page(
        title=experiment.study.title, sections=[analysis.section() for analysis in analyses]
    )
    summary = Summary(findings=[f for analysis in analyses for f in analysis.findings])
    run.views_path.write_text(page.model_dump_json())
    run.summary_path.write_text(summary.model_dump_json())
    write_report(run)
    return {
        "traces": copies * len(small),
        "mean_characters": round(small["text"].str.len().mean()),
        "seconds_to_write_traces_and_page": round(time.perf_counter() - started),
        "cpu_seconds_in_that": round(time.process_time() - cpu),
        "page_mb": round(run.report_path.stat().st_size / 1e6, 1),
        "beside_mb": round(sum(p.stat().st_size for p in (run.path / FOLDER).glob("*")) / 1e6),
    }


def timings(tab: Tab, report: Path, search: bool) -> dict[str, float]:
    def timed(action: Callable[[], object], selector: str, pattern: str) -> float:
        started = time.perf_counter()
        action()
        shown = f"{pattern}.test(document.querySelector('{selector}')?.textContent ?? '')"
        while not tab.evaluate(shown):
            assert time.perf_counter() - started < PATIENCE_MS / 1000
            tab.wait_for_timeout(20)
        tab.evaluate(PAINTED)
        return time.perf_counter() - started

    devtools = tab.context.new_cdp_session(tab)
    devtools.send("Performance.enable")
    seconds = {"open": timed(lambda: tab.goto(f"{report.as_uri()}#viewer=traces"), TRACE, "/./")}
    # Unlike the clock, this says little of what else the machine was doing.
    metrics = devtools.send("Performance.getMetrics")["metrics"]
    seconds["open_cpu"] = next(
        metric["value"] for metric in metrics if metric["name"] == "ProcessTime"
    )
    seconds["last_trace"] = timed(lambda: tab.click("[name=previous]"), TRACE, "/./")
    link = tab.evaluate("location.href")
    tab.goto("about:blank")
    seconds["link_to_last_trace"] = timed(lambda: tab.goto(link), TRACE, "/./")
    seconds["filter"] = timed(lambda: tab.select_option("[name=label]", index=3), TRACE, "/./")
    if search:
        tab.select_option("[name=label]", index=0)
        seconds["search_all"] = timed(
            lambda: tab.fill("[name=search]", "no trace says this"), ".matches", "/^of 0 [^;]*$/"
        )
    expect(tab.locator(".missing")).to_be_hidden()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run of the study `traces`")
    parser.add_argument("--traces", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder for the large run, reused if it exists")
    options = parser.parse_args()
    print(json.dumps(hardware() | {"load": os.getloadavg()[0]}))
    with TemporaryDirectory() as folder:
        run = Run((options.keep or Path(folder, "run")).resolve())
        if not run.path.exists():
            shutil.copytree(options.run, run.path)
            print(json.dumps(enlarge(run, options.traces)), flush=True)
        results = []
        with sync_playwright() as playwright:
            for repeat in range(options.repeats):
                path = shutil.which("chromium")
                with playwright.chromium.launch(executable_path=path, args=QUIET) as browser:
                    tab = browser.new_page(offline=True)
                    results.append(timings(tab, run.report_path, search=repeat == 0))
    for name in results[0]:
        seconds = [round(timings[name], 2) for timings in results if name in timings]
        print(json.dumps({name: statistics.median(seconds), "each": seconds}))


if __name__ == "__main__":
    main()
