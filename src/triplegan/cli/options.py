"""The arguments and options that several commands take."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

DATA_HELP = (
    "A directory of class directories or of train/ and test/; an .npz file; a benchmark's directory or name."
)
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A run directory, or a model.safetensors.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="Random seed.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Time = Annotated[str | None, Option("--time", metavar="T", help="Wall time, such as 90s, 5m or 2h.")]
Steps = Annotated[int | None, Option(metavar="N", help="Train for N steps instead, reproducibly.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a config.json key.")]
Backbone = Annotated[str, Option(metavar="auto|none|NAME", help="Pretrained features. auto: if they help.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Bad = Annotated[bool, Option("--bad", help="Use UGAN's bad generator.")]


def _declare_data_options(
    path: Annotated[str, Argument(metavar="DATA", help=DATA_HELP)],
    labels: Annotated[str | None, Option(metavar="TABLE", help="A table of files and labels.")] = None,
    unlabeled: Annotated[str | None, Option(metavar="PATH", help="More images, without labels.")] = None,
    test: Annotated[str | None, Option(metavar="PATH", help="Labeled images used only for scoring.")] = None,
    size: Annotated[str | None, Option(metavar="N|HxW", help="Resize the images.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="The table's text encoding.")] = None,
    keep_labels: Annotated[
        int | None, Option(min=0, metavar="N", help="Keep N class-balanced labels.")
    ] = None,
) -> None:
    """The fields of `DataOptions` as a signature, which is where typer reads options from."""


def expand_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Expose the parameter `data: DataOptions` of `command` as DATA and the data options."""
    options = inspect.signature(_declare_data_options).parameters
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command, annotation_format=Format.FORWARDREF).parameters.values():
        parameters += options.values() if parameter.name == "data" else [parameter]

    def run_command(**arguments: Any) -> None:
        from triplegan.data import DataOptions

        command(data=DataOptions(**{name: arguments.pop(name) for name in options}), **arguments)

    run_command.__name__, run_command.__doc__ = command.__name__, command.__doc__
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_command.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    return run_command
