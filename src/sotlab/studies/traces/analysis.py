"""The sections on one judge's findings."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from sotlab import Analysis, Coefficients, Finding, Grid, Verdicts
from sotlab.judging.personality import DIVERSITIES
from sotlab.stats.contrasts import OVERTURNED, spoken
from sotlab.stats.corrections import corrected
from sotlab.studies.traces import associations
from sotlab.studies.traces.estimates import Comparison
from sotlab.studies.traces.judged import Judged, Pairs

_MOST_PICTURED = 6
_ROUNDING = 0.005
_METHOD = (
    "Prevalence is the share of traces with the behaviour. It and the rate come from a regression "
    "over all models, with problem fixed effects, log length and errors clustered by problem. "
    "Levels are raw means. A longer trace has more chances to show anything, which log length "
    "removes only in part, so trust a prevalence only if it also holds at equal length: there the "
    "longer trace of each pair is read in stretches as long as the shorter."
)


def analyse_judge(
    judged: Judged, pairs: Pairs, verdicts: Verdicts, is_planned: bool
) -> list[Analysis]:
    """One judge's sections, with one correction for multiple tests over all of them."""
    comparisons = [Comparison(judged, name, pair) for name, pair in pairs.items()]
    others = [label for label in judged.codebook.labels if label not in judged.main_labels]
    main = _behaviours(judged, comparisons, judged.main_labels, "each model minus its control")
    rest = _behaviours(
        judged, comparisons, others, "the other behaviours, and the balance of roles"
    )
    balances = [finding for comparison in comparisons for finding in comparison.balances()]
    leads = [_all_pairs(judged, pairs)] if is_planned and len(pairs) <= _MOST_PICTURED else []
    analyses = [
        replace(
            main,
            text=f"Labelled by {judged.config.description}. {_METHOD}",
            views=[*leads, *main.views, verdicts.grid],
            warnings=[*_warnings(judged, verdicts), *main.warnings],
        ),
        *([_personas(judged, comparisons, verdicts)] if verdicts.finds_personas else []),
        replace(rest, findings=[*rest.findings, *balances], folded=True),
        *_associations(judged, pairs),
        Analysis(
            f"{judged.title}: every behaviour by model",
            "Each cell: prevalence, mean count per trace, and count per 1,000 words.",
            views=[_levels(judged)],
            folded=True,
        ),
    ]
    tested = corrected([finding for analysis in analyses for finding in analysis.findings])
    intact, checks = _without_damaged(judged, pairs, tested)
    analyses.insert(1, intact)
    final = {}
    for finding in (*tested, *intact.findings):
        of_personas = not {"personas", "diversity"}.isdisjoint(finding.name.split("."))
        finding = finding.doubted_unless(checks.get(finding.name, finding), OVERTURNED)
        if of_personas:  # An audit's personas come from a judge too, so it lifts no doubt of them.
            final[finding.name] = finding.doubted(verdicts.persona_caveat)
        else:
            final[finding.name] = finding.judge_doubted(verdicts.caveat)
    return [
        replace(analysis, findings=[final[finding.name] for finding in analysis.findings])
        for analysis in analyses
        if analysis.findings or analysis.views
    ]


def _all_pairs(judged: Judged, pairs: Pairs) -> Coefficients:
    """The main behaviours in every pair, as the paper measures them."""
    rows = {
        spoken(label): {
            pair.title: f"{judged.name}.{name}.prevalence.{label}" for name, pair in pairs.items()
        }
        for label in judged.main_labels
    }
    title = next(iter(pairs.values())).title if len(pairs) == 1 else "Each model minus its control"
    return Coefficients(
        title=f"{title}, by behaviour",
        x_label="difference in the share of traces, adjusted for length (95% interval)",
        y_label="behaviour",
        rows=rows,
        lead=True,
    )


def _behaviours(
    judged: Judged, comparisons: Sequence[Comparison], labels: Sequence[str], title: str
) -> Analysis:
    findings, shares, plots = [], [], []
    for comparison in comparisons:
        rows = {}
        for label in labels:
            adjusted, matched, rate = comparison.behaviour(label)
            findings += [adjusted, matched, rate]
            shares += [*adjusted.with_audited(), *matched.with_audited()]
            rows[spoken(label)] = {
                "adjusted for log length": adjusted.name,
                "at equal length": matched.name,
            }
        if rows:
            pair, x_label = comparison.pair.title, "difference in prevalence"
            plots.append(Coefficients(title=pair, x_label=x_label, y_label="behaviour", rows=rows))
    text, warnings = "The measures are as above.", _beyond_one(shares)
    return Analysis(f"{judged.title}: {title}", text, findings, plots, warnings)


def _beyond_one(shares: Sequence[Finding]) -> list[str]:
    """A warning if the regression has put a difference of shares where none can lie."""

    def passes(*figures: float | None) -> bool:
        return any(abs(figure or 0) > 1 + _ROUNDING for figure in figures)

    if not any(passes(share.estimate, share.low, share.high) for share in shares):
        return []
    text = (
        "Two shares cannot differ by more than 1, but a regression does not know that, so with few "
        "problems or unlike lengths its interval can pass 1. Read such an end as 1."
    )
    if beyond := [share.description for share in shares if passes(share.estimate)]:
        text += f" An estimate beyond 1 gives only a direction, and no size: {'; '.join(beyond)}."
    return [text]


def _without_damaged(
    judged: Judged, pairs: Pairs, findings: Sequence[Finding]
) -> tuple[Analysis, dict[str, Finding]]:
    """The main comparisons again, without the traces that are cut off or loop.

    Also returns each of them under the name that it has among the `findings`.
    """
    traces, by_name = judged.traces, {finding.name: finding for finding in findings}
    damaged = traces[["truncated", "unfinished", "loops"]].any(axis=1)
    intact = replace(judged, name=f"{judged.name}.intact", traces=traces[~damaged])
    shown, checks = [], {}
    for name, pair in pairs.items():
        if not damaged[traces["arm"].isin(pair.both)].any():
            continue
        comparison = Comparison(intact, name, pair)
        for label in judged.codebook.labels:
            for check in comparison.behaviour(label):
                first = by_name[judged.name + check.name.removeprefix(intact.name)]
                checks[first.name] = check
                if label in judged.main_labels or first.excludes_zero != check.excludes_zero:
                    shown.append(check)
    text = (
        f"{damaged.sum():,} of {len(traces):,} traces were cut off, stop in mid-sentence or loop. "
        "Here are the main behaviours without them, and any other whose verdict changes."
    )
    return Analysis(f"{judged.title}: without damaged traces", text, shown, folded=True), checks


def _personas(judged: Judged, comparisons: Sequence[Comparison], verdicts: Verdicts) -> Analysis:
    can_embed = judged.config.model and judged.config.embedder
    has_expertise = can_embed or judged.traces["diversity_expertise"].count()
    traits = [name for name in DIVERSITIES if name != "expertise" or has_expertise]
    findings, plots = [], []
    for comparison in comparisons:
        findings.append(comparison.adjusted("personas", "voices", "Personas"))
        rows = {}
        for trait in traits:
            description = f"{spoken(trait)} diversity"
            published = comparison.pair.published.get(trait)
            finding = comparison.adjusted(
                f"diversity.{trait}", f"diversity_{trait}", description, published
            )
            findings.append(finding)
            rows[spoken(trait)] = {"adjusted for log length": finding.name}
        title, x_label = comparison.pair.title, "difference in diversity"
        plots.append(Coefficients(title=title, x_label=x_label, y_label="trait", rows=rows))
    return Analysis(
        f"{judged.title}: personas",
        "A trait's diversity is its SD among a trace's personas, on the BFI-10's scale of 1 to 5. "
        "Expertise diversity is the mean cosine distance from the centroid. One voice scores 0.",
        findings,
        [*plots, *verdicts.speaker_grids],
        verdicts.control_warnings(of_personas=True),
    )


def _associations(judged: Judged, pairs: Pairs) -> Iterator[Analysis]:
    yield Analysis(
        f"{judged.title}: behaviour against difficulty",
        "Slopes in each model but the controls, adjusted for log length. Curves are raw means.",
        list(associations.difficulty_findings(judged, pairs)),
        associations.difficulty_curves(judged, pairs),
        folded=True,
    )
    yield Analysis(
        f"{judged.title}: behaviour and correctness",
        "Within a problem, adjusted for the model and for log length. These are associations: a "
        "model that is stuck may both doubt more and fail more.",
        list(associations.correctness_findings(judged)),
        folded=True,
    )
    yield Analysis(
        f"{judged.title}: mediation",
        "A model's advantage within a problem, split into a path through log length "
        "and, at equal length, paths through rates of behaviour, with a bootstrap over problems. "
        "Where the two models' lengths barely overlap, the paths extrapolate and may cancel. "
        "The mediators were observed and not set, so a common cause would fit as well.",
        list(associations.mediation_findings(judged, pairs)),
        folded=True,
    )


def _levels(judged: Judged) -> Grid:
    by_arm = dict(list(judged.traces.groupby("arm", sort=False)))
    rows = [["Median words", *(f"{traces['words'].median():,.0f}" for traces in by_arm.values())]]
    for label in judged.codebook.labels:
        rows.append([spoken(label), *(_cell(traces, label) for traces in by_arm.values())])
    return Grid(title="Levels", columns=["", *map(str, by_arm)], rows=rows)


def _cell(traces: pd.DataFrame, label: str) -> str:
    known = traces.dropna(subset=f"has_{label}")
    if known.empty:
        return "no data"
    count = known[f"count_{label}"].astype(float)
    rate = known[f"rate_{label}"].mean()
    return f"{(count > 0).mean():.0%} | {count.mean():.2f} | {rate:.2f}"


def _warnings(judged: Judged, verdicts: Verdicts) -> list[str]:
    traces = judged.traces[~judged.traces["failed"]]
    warnings = verdicts.control_warnings(of_personas=False)
    if failures := [reasons for reasons in map(json.loads, traces["failures"]) if reasons]:
        warnings.append(
            f"The judge failed on all or part of {len(failures):,} of {len(traces):,} traces. "
            f"Those verdicts are missing, not zero. One said: {failures[0][0]}"
        )
    if discarded := int(traces["discarded"].sum()):
        kept = sum(map(len, traces["span_label"]))
        warnings.append(
            f"{discarded:,} claims were not in the text and were discarded. {kept:,} quotes stand."
        )
    unrated = traces.drop_duplicates("problem")["complexity"].isna().sum()
    if judged.config.model and judged.config.complexity and unrated:
        warnings.append(f"{unrated:,} problems have no complexity: no question, or no verdict.")
    return warnings + (verdicts.audit.warnings if verdicts.audit else [])
