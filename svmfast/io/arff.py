"""Recognises Weka's ARFF files, so that the readers can refuse them by name."""

import re
from collections.abc import Iterable

IS_ARFF = (
    "is an ARFF file. Save it as CSV, or in Python read it with scipy.io.arff.loadarff and pass "
    "a data frame of it to AutoSVC or AutoSVR"
)
_KEYWORD = re.compile(r"@(relation|attribute)\s", re.I)


def has_arff_keyword(lines: Iterable[str]) -> bool:
    """Return whether the first lines of a file declare ARFF data, or hold only ARFF comments."""
    content = [line.lstrip("\ufeff \t") for line in lines if line.strip()]
    declarations = [line for line in content if not line.startswith("%")]
    return bool(_KEYWORD.match(declarations[0]) if declarations else content)
