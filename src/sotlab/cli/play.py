"""play: the steering playground."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sotlab.cli.models import speaker_config
from sotlab.cli.printing import show
from sotlab.cli.vectors import FirstLayer, Key
from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.play.subject import Subject


def play(
    source: Annotated[
        str,
        Argument(
            metavar="MODEL_OR_RUN",
            help="A hub id, a folder, a model's YAML file, the URL of `sotlab serve`, or a run of "
            "`demo`, `steering` or `features scan`, whose SAE comes with it.",
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Such as model.dtype=int8 or sampling.top_p=0.9."),
    ] = None,
    vector: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A .npy, .safetensors, .pt or .gguf file. Give several."),
    ] = None,
    layer: Annotated[
        int | None, Option(metavar="N", min=0, help="The layer of a file that holds one vector.")
    ] = None,
    first_layer: FirstLayer = None,
    key: Key = None,
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="On 127.0.0.1. 0 takes any free one.")
    ] = 8642,
    out: Annotated[
        Path, Option(metavar="DIR", help="Where the page saves vectors and studies.")
    ] = Path("runs/play"),
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the link.")] = False,
) -> None:
    """Try features and vectors in a local page, and turn a setting into a study."""
    if not vector and (layer, first_layer, key) != (None, None, None):
        raise UserError("--layer, --first-layer and --key go with --vector.")
    if out.is_file():
        raise UserError(f"{out} is a file. Give --out a folder.")
    import asyncio

    from sotlab.play.browser import has_desktop, open_page
    from sotlab.play.serving import serve
    from sotlab.vectors.files import load_vectors

    subject = _subject(source, overrides or [])
    for path in vector or ():
        subject.add_vectors(load_vectors(path, layer=layer, first_layer=first_layer, key=key))
    with ExitStack() as at_exit:

        def announce(port: int, link: str) -> None:
            show(f"The playground is at {link}")
            show(f"From another machine, first run there: ssh -N -L {port}:127.0.0.1:{port} HOST")
            show("Ctrl-C stops it.")
            if has_desktop() and not no_browser:
                at_exit.callback(open_page(link, out).unlink, missing_ok=True)

        asyncio.run(serve(subject, port, out, announce))


def _subject(source: str, overrides: list[str]) -> "Subject":
    from sotlab.play.subject import of_run, of_speaker

    if Path(source, "manifest.json").exists():
        return of_run(Path(source), overrides)
    return of_speaker(speaker_config(source, overrides), source)
