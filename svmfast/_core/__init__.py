"""The compiled core. Its sources are in ``src/``; this folder holds their type stubs."""

from importlib.util import find_spec

if find_spec("svmfast._core._runtime") is None:
    raise ImportError(
        f"svmfast's compiled core is missing from {__path__[0]}. If that is a source checkout, "
        "it hides the installed package: run from another folder, or `pip install -e .`"
    )
