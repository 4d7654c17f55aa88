"""The ``svmfast`` command. Each subcommand is a module with a ``run(arguments)``."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module

from svmfast import __version__
from svmfast.cli.messages import UsageError, warn

_COMMANDS = {
    "auto": "fit a model to a raw table, and choose all its parameters",
    "train": "fit a model to a data file, like svm-train",
    "predict": "apply a model to a data file, like svm-predict",
    "scale": "bring each feature into a range, like svm-scale",
    "tune": "search for C and gamma by cross-validation",
    "run": "run a Python program with svmfast in place of sklearn.svm",
    "demo": "fit two data sets beside scikit-learn",
}
_HELP = """\
usage: svmfast COMMAND [options] ...

Fast, exact support vector machines, on LIBSVM's files.

commands:
{commands}

examples:
  svmfast auto --target species penguins.csv model

  svmfast scale -s ranges train.txt > train.scaled
  svmfast scale -r ranges test.txt > test.scaled
  svmfast train -c 2 -g 2 train.scaled model
  svmfast predict test.scaled model predictions

'svmfast COMMAND --help' lists a command's options; 'svmfast --version' gives the release."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A failure is one line on standard error."""
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if argv is None and command != "run":  # collecting at exit takes a tenth of a small run
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = warn  # type: ignore[assignment]
            program = _dispatch(command, arguments)
        print(end="", flush=True)
    except UsageError as error:
        topic = f"{command} " * (command in _COMMANDS)
        return _fail(f"{error} (see 'svmfast {topic}--help')", 2)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:
        _drop_unwritten_output()
        return 141
    except OSError as error:
        _drop_unwritten_output()
        place = "" if error.filename is None else f"{error.filename}: "
        return _fail(f"{place}{error.strerror or error}", 1)
    except (ValueError, ArithmeticError, MemoryError, ImportError) as error:
        return _fail(str(error) or "out of memory", 1)
    if program:  # the user's own, whose errors and warnings are not ours to reword
        program()
    return 0


def _dispatch(command: str, arguments: list[str]) -> Callable[[], object] | None:
    if command == "--version":
        print(f"svmfast {__version__}")
    elif command in ("-h", "--help"):
        lines = (f"  {name:<9}{summary}" for name, summary in _COMMANDS.items())
        print(_HELP.format(commands="\n".join(lines)))
    elif command in _COMMANDS:
        return import_module(f"svmfast.cli.{command}").run(arguments)
    else:
        raise UsageError(f"{command!r} is not a command; choose from {', '.join(_COMMANDS)}")
    return None


def _fail(message: str, status: int) -> int:
    print("svmfast: error:", *message.splitlines(), file=sys.stderr)
    return status


def _drop_unwritten_output() -> None:
    """Keep Python from reporting a failed standard output again as it exits."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
