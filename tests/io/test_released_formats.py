"""Files that releases wrote. If one of these fails, mend the reader, not the file."""

import json
import pickle
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from fuzz_files import unsealed
from numpy.testing import assert_allclose
from sklearn.base import clone

import svmfast
from svmfast.estimators.schema import FIELDS

FOLDER = Path(__file__).parents[1] / "fixtures"
CASES = {
    f"{path.parent.name}/{path.stem}": json.loads(path.read_bytes())
    for path in sorted(FOLDER.glob("format_*/*.json"))
}


def names_in(number):
    return [name for name in CASES if name.startswith(f"format_{number}/")]


class PlainUnpickler(pickle.Unpickler):
    """Admits svmfast's estimators, arrays and CSR matrices, and nothing else."""

    def find_class(self, module, name):
        is_ours = module.startswith("svmfast.") and name in svmfast.__all__
        assert is_ours or module.split(".")[0] == "numpy" or name in ("csr_matrix", "csr_array")
        return super().find_class(module, name)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("suffix", ["svmfast", "pickle"])
@pytest.mark.parametrize("name", CASES)
def test_an_old_file_predicts_what_it_did(name, suffix):
    with (FOLDER / f"{name}.{suffix}").open("rb") as file:
        model = svmfast.load(file) if suffix == "svmfast" else PlainUnpickler(file).load()
    case = CASES[name]
    assert type(model) is getattr(svmfast, case["class"])
    assert repr(clone(model)) == repr(model)  # so it has every parameter of today's class
    assert list(getattr(model, "feature_names_in_", [])) == case["feature_names"]
    for method, expected in case["outputs"].items():
        found = getattr(model, method)(np.array(case["X"]))
        if found.dtype.kind == "f":
            assert_allclose(found, expected, atol=1e-6)
        else:
            assert found.tolist() == expected


@pytest.mark.parametrize("name", names_in(1))
def test_the_migration_loses_nothing_and_leaves_nothing_over(name):
    content = (FOLDER / f"{name}.svmfast").read_bytes()
    written = json.loads(unsealed(content)[0])[2].keys() - {"_format", "_bends_nu"}
    model = svmfast.load(BytesIO(content))
    parameters, state = model.get_params(deep=False).keys(), model.__getstate__()
    assert state.keys() == parameters | {"_format", "@model"}
    assert len(state["@model"]) == len(written - parameters)


def test_a_parameter_that_the_old_release_lacked_takes_its_default():
    model = svmfast.SVC.__new__(svmfast.SVC)
    model.__setstate__({"_format": 1, "C": 3, "note": "mine"})
    assert vars(model) == {**vars(svmfast.SVC(C=3)), "note": "mine"}


@pytest.mark.parametrize(("number", "n_classes"), [(1, 11), (2, 13)])
def test_every_estimator_of_a_release_has_a_file(number, n_classes):
    assert len({CASES[name]["class"] for name in names_in(number)}) == n_classes


def test_the_files_of_format_2_hold_every_field_and_lose_none():
    held, requests = set(), []
    for name in names_in(2):
        content = (FOLDER / f"{name}.svmfast").read_bytes()
        written = json.loads(unsealed(content)[0])[2]
        state = svmfast.load(BytesIO(content)).__getstate__()
        assert state["@model"].keys() == written["@model"].keys()
        held |= written["@model"].keys()
        requests += [state["@requests"]["fit"]] if "@requests" in state else []
    released = [fields for name, fields in FIELDS.items() if not name.startswith("Auto")]
    assert held == set().union(*released)
    assert requests == [{"sample_weight": "weight"}]
