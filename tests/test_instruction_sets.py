from pathlib import Path

import pytest
from problems import run_python

from svmfast._core.runtime import simd

TESTS = Path(__file__).parent


@pytest.mark.parametrize("name", [name for name in simd.AVAILABLE if name != simd.CHOSEN])
def test_every_other_instruction_set_agrees_with_numpy_and_the_oracle(name):
    targets = [
        f"{TESTS / 'kernel/test_tiles.py'}",
        f"{TESTS / 'kernel/test_sparse.py'}",
        f"{TESTS / 'estimators/test_against_oracle.py'}::test_every_path_reaches_the_optimum",
    ]
    code = f"""
        import sys, pytest
        from svmfast._core.runtime import simd
        assert simd.CHOSEN == {name!r}
        sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *{targets!r}]))
    """
    assert "passed" in run_python(code, SVMFAST_SIMD=name, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


def test_an_unknown_instruction_set_is_refused_with_the_choices():
    with pytest.raises(AssertionError, match="ImportError: SVMFAST_SIMD is 'mmx'.*baseline"):
        run_python("import svmfast._core.runtime.simd", SVMFAST_SIMD="mmx")
