"""Run a Python program with svmfast's estimators in place of sklearn.svm's."""

import os
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import find_spec

import svmfast
from svmfast.cli.messages import UsageError

_HELP = f"""\
usage: svmfast run SCRIPT [arguments]
       svmfast run -m MODULE [arguments]

{__doc__}

examples:
  svmfast run analysis.py --subjects 20
  svmfast run -m pytest tests"""


def run(arguments: list[str]) -> Callable[[], object] | None:
    """Return the program, which must run outside our handling of errors and warnings."""
    program: Callable[..., object]
    match arguments:
        case ["-h" | "--help", *_]:
            print(_HELP)
            return None
        case ["-m", module, *rest]:
            package = module.partition(".")[0]
            if not (PathFinder.find_spec(package, [os.getcwd()]) or find_spec(package)):
                raise ValueError(f"there is no module named {package!r}")
            folder, sys.argv = os.getcwd(), [module, *rest]
            program = partial(runpy.run_module, module, alter_sys=True)
        case [script, *_] if not script.startswith("-"):
            os.stat(script)  # so that a missing file is our error, in one line
            folder, sys.argv = os.path.dirname(os.path.realpath(script)), arguments
            program = partial(runpy.run_path, script)
        case _:
            raise UsageError("give a script, or -m and a module")
    svmfast.patch_sklearn()
    if not sys.flags.safe_path:  # as Python itself does
        sys.path[0] = folder
    return partial(program, run_name="__main__")
