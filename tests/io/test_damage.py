from itertools import islice

import pytest
from fuzz_files import TARGETS, trials


@pytest.mark.parametrize("target", TARGETS)
def test_a_damaged_file_is_read_rightly_or_refused(target):
    assert set(islice(trials(target, seed=0), 400)) == {True, False}
