"""The `denseface` command. It uses argparse, because other parsers take longer to import than a detection takes.

Each command is a module of this package with `add_arguments(parser)`, `run(args)` and, optionally, `EXAMPLES`. Only the
chosen one is imported.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

import denseface
from denseface.cli.common import print_error
from denseface.errors import DensefaceError, MediaError

COMMANDS = {
    "detect": "find faces in images, directories and video",
    "blur": "write copies with every face hidden",
    "review": "check and correct masks in the browser, then export",
    "crop": "write each face to its own file",
    "heatmap": "show the detector's response over each image",
    "evaluate": "score a model or stored detections",
    "train": "train or fine-tune a model",
}
EXAMPLES = """\
denseface detect photo.jpg
denseface blur photos -o anonymous
denseface detect --help
"""
HELP_WIDTH = 80
EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


class _HelpFormatter(argparse.RawDescriptionHelpFormatter):
    """Keeps the examples' line breaks, and shows each default value that the help text does not mention."""

    def __init__(self, prog: str) -> None:
        self._color = False
        super().__init__(prog, width=HELP_WIDTH)  # querying the terminal's width would import shutil

    def _set_color(self, color: bool) -> None:
        """argparse also builds a formatter to validate each argument, so its slow color theme is loaded on use."""
        self._color = color

    def __getattr__(self, name: str) -> object:
        super()._set_color(self._color)  # type: ignore[misc]
        return object.__getattribute__(self, name)

    def _get_help_string(self, action: argparse.Action) -> str:
        text = action.help or ""
        has_default = action.nargs != 0 and action.default not in (None, [], (), argparse.SUPPRESS)
        return f"{text} (default: %(default)s)" if has_default and "default" not in text else text


def _create_parser(prog: str, description: str, examples: str) -> argparse.ArgumentParser:
    example_lines = [f"  {line}" for line in examples.strip().splitlines()]
    return argparse.ArgumentParser(
        prog=prog,
        description=description,
        epilog="\n".join(["examples:", *example_lines]) if example_lines else None,
        formatter_class=_HelpFormatter,
        allow_abbrev=False,  # `--keep x.jpg` must not mean `--keep-location`
    )


def _build_main_parser() -> argparse.ArgumentParser:
    parser = _create_parser("denseface", "Find faces of any size, at any angle, on a CPU.", EXAMPLES)
    parser.add_argument("--version", action="version", version=f"denseface {denseface.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 if every input worked, 1 if some failed, and 2 for invalid arguments."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or arguments[0] not in COMMANDS:
        _build_main_parser().parse_args(arguments[:1])  # prints the help, the version or an error, and exits
    name = arguments[0]
    command = importlib.import_module(f"{__name__}.{name}")
    parser = _create_parser(f"denseface {name}", f"{COMMANDS[name].capitalize()}.", getattr(command, "EXAMPLES", ""))
    command.add_arguments(parser)
    try:
        return int(command.run(parser.parse_intermixed_args(arguments[1:])))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # so that the flush at exit does not fail
        return EXIT_BROKEN_PIPE
    except (DensefaceError, OSError) as error:
        print_error(str(error))
        return EXIT_FAILURE if isinstance(error, MediaError | OSError) else EXIT_USAGE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
