"""diff: what training changed inside a model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sotlab.cli.experiments import DryRun, Out, Overrides, Smoke, carry_out, default_folder
from sotlab.cli.models import MODEL_HELP, speaker_config
from sotlab.errors import UserError


def diff(
    base: Annotated[str, Argument(metavar="BASE", help=MODEL_HELP)],
    trained: Annotated[
        str, Argument(metavar="TRAINED", help="The same, a folder of checkpoints, or an RL run.")
    ],
    overrides: Overrides = None,
    prompts: Annotated[
        Path | None, Option(metavar="FILE", help="Rows with a prompt, and any reply or grader.")
    ] = None,
    out: Out = None,
    replies: Annotated[
        str | None,
        Option(metavar="WHOSE", help="trained or base. By default the file's, or else trained."),
    ] = None,
    sae: Annotated[
        Path | None, Option(metavar="DIR", help="An SAE, whose features are compared.")
    ] = None,
    grader: Annotated[
        str | None, Option(metavar="NAME", help="Grade by this, for the causal test.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="FILE.py:NAME", help="A measure for the causal test.")
    ] = None,
    dry_run: DryRun = False,
    smoke: Smoke = False,
) -> None:
    """Show where two models differ, and test whether that difference causes the gain.

    A row of --prompts has a prompt, a question or messages, and a .txt file has a prompt on each
    line. Replies in response, completion or a chat's last turn are read as they are. Both models
    get the same tokens, under the trained model's chat template. Of an RL run, choose checkpoints
    with trained.arm, trained.seed and trained.step.

    The KL is KL(trained || base) over the whole vocabulary, in the place of each token. In the unit
    raw, a dose of 1 adds the shift itself. The causal test makes most of the calls, so
    causal.layers, causal.gates and causal.problems set its size, and causal=null leaves it out.
    """
    from sotlab.plan.experiment import Experiment

    is_run = Path(trained, "manifest.json").exists()
    settings = {
        "study": "diff",
        "base": _model(base),
        "trained": {"run": trained} if is_run else _model(trained),
        "prompts": str(prompts) if prompts else None,
        "replies": replies,
        "sae": {"folder": str(sae)} if sae else None,
        "grader": grader,
        "metrics": {metric.partition("(")[0].rpartition(":")[2]: metric} if metric else None,
    }
    tree = {key: value for key, value in settings.items() if value}
    out = out or default_folder("diff", smoke)
    carry_out(Experiment(tree, "diff", overrides or [], out, smoke), dry_run)


def _model(name: str) -> dict[str, Any]:
    """A model's settings. A speaker's file may name a run's checkpoint."""
    speaker = speaker_config(name, [])
    if extras := speaker.model_fields_set - {"model", "trained"}:
        raise UserError(f"{name}: a diff compares weights, and has no use for `{min(extras)}`.")
    return speaker.named_model().model_dump(mode="json", exclude_defaults=True)
