"""Optional dependencies."""

from importlib.util import find_spec


def require(package: str, extra: str | None, purpose: str) -> None:
    """Say how to install a missing package. One that is there but broken raises its own error."""
    if find_spec(package) is None:
        advice = f": pip install 'svmfast[{extra}]'" if extra else ", which is not installed"
        raise ModuleNotFoundError(f"{purpose} needs {package}{advice}", name=package)
