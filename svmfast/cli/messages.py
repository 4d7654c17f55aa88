"""How a command reports a problem."""

import sys


class UsageError(Exception):
    """The command line itself is wrong."""


def warn(message: object, *_: object) -> None:
    print(f"svmfast: warning: {message}", file=sys.stderr)
