"""``python -m svmfast`` is the ``svmfast`` command."""

import sys

from svmfast.cli import main

if __name__ == "__main__":
    sys.exit(main())
