"""Command-line parsing that accepts LIBSVM's spellings."""

import argparse
import math
import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from svmfast.cli.messages import UsageError
from svmfast.io.header import MAX_INTEGER
from svmfast.io.model_text import KERNEL_PARAMETERS, KERNELS
from svmfast.io.streams import File


class Parser(argparse.ArgumentParser):
    """Takes options before and after the file names, and leaves ``-h`` free."""

    def __init__(self, command: str, description: str | None, examples: str) -> None:
        super().__init__(
            prog=f"svmfast {command}",
            description=description,
            epilog=f"examples:\n{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            add_help=False,
            allow_abbrev=False,
        )
        self.add_argument("--help", action="help", help="show this help")

    def option(self, flags: str, kind: Any, default: Any, text: str, **more: Any) -> None:
        """Add an option that takes a value."""
        self.add_argument(*flags.split(), type=kind, default=default, help=text, **more)

    def flag(self, flags: str, text: str) -> None:
        self.add_argument(*flags.split(), action="store_true", help=text)

    def add_threads_and_quiet(self) -> None:
        self.option("-j --threads", integer(1), None, "(default: every usable core)", metavar="N")
        self.flag("-q --quiet", "print no progress or summary")

    def print_help(self, file: Any = None) -> None:
        print(self.format_help().rstrip(), flush=True)  # argparse's own hides a failure to write

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        words = []
        for word in ["--help"] if arguments == ["-h"] else arguments:
            # -w1 becomes "-w 1". The space keeps argparse from taking -1e-3 for an option.
            parts = ["-w", word[2:]] if re.match(r"-w[-+\d]", word) else [word]
            words += [" " + part if re.match(r"-(\.?\d|inf$)", part) else part for part in parts]
        return self.parse_intermixed_args(words)


def _checked(convert: Any, accepts: Callable[[Any], bool], wanted: str) -> Callable[[str], Any]:
    def parse(word: str) -> Any:
        try:
            if accepts(value := convert(word)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {wanted}, not {word.strip()!r}")

    return parse


def _whole(word: str) -> int:
    """Scripts print 2 as 2.0 or 2e0."""
    if not float(word).is_integer():
        raise ValueError
    return int(float(word))


number = _checked(float, math.isfinite, "a number")
positive = _checked(float, lambda value: 0 < value < math.inf, "a number above 0")
cost = _checked(float, lambda value: value > 0, "a number above 0, or inf")
non_negative = _checked(float, lambda value: 0 <= value < math.inf, "a number of 0 or more")
share = _checked(float, lambda value: 0 < value <= 1, "a number above 0 and at most 1")
switch = _checked(_whole, lambda value: value in (0, 1), "0 or 1")


def integer(least: int, most: int = MAX_INTEGER) -> Callable[[str], int]:
    wanted = f"an integer from {least} to {most}"
    return _checked(_whole, lambda value: least <= value <= most, wanted)


def convert(flag: str, kind: Callable[[str], Any], word: str) -> Any:
    """Check a value after parsing, once it is known to be used."""
    try:
        return kind(word)
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"argument {flag}: {error}") from None


def one_of(table: dict[str, Any], others: Iterable[str] = ()) -> Callable[[str], Any]:
    """Accepts a key of the table, its position or its value, and gives the value; or another."""
    names = {name: value for key, value in table.items() for name in (key, value.lower())}
    names |= {name: name for name in others}
    positions = dict(enumerate(table.values()))
    return _checked(
        lambda word: names.get(word.lower().replace("-", "_")) or positions.get(_whole(word)),
        bool,
        f"one of {numbered(table, others)}",
    )


def numbered(table: dict[str, Any], others: Iterable[str] = ()) -> str:
    extras = [name for name in others if name not in table.values()]
    return ", ".join([f"{position} {name}" for position, name in enumerate(table)] + extras)


kernel = one_of(KERNELS, KERNEL_PARAMETERS)


def several(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    """Accepts values separated by commas."""
    return lambda word: [kind(part) for part in word.split(",")]


def source(path: str) -> File:
    return sys.stdin.buffer if path == "-" else path


def destination(path: str, *inputs: str | None) -> File:
    """Where to write, unless that would destroy an input."""
    if path == "-":
        return sys.stdout.buffer
    for other in filter(None, inputs):
        if os.path.isfile(path) and os.path.isfile(other) and os.path.samefile(path, other):
            raise UsageError(f"{path} is an input, so it cannot be the output too")
    return path


def reporter(quiet: bool, output: str | None) -> Callable[[str], None]:
    """A ``print`` for summaries, which keeps out of the way of results on standard output."""
    stream = sys.stderr if output == "-" else sys.stdout
    return lambda text: None if quiet else print(text, file=stream)
