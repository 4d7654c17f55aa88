"""What is timed (a workload), and who runs it (a contender)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec

from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GridSearchCV
from sources import Data

FEWEST_ROWS = 100  # however far a trial run is scaled down
GRID_NAMES = {"Cs": "C", "gammas": "gamma", "epsilons": "epsilon"}


@dataclass
class Workload:
    """An estimator of svmfast by name, its parameters, and ``make(rows)`` to get its data."""

    name: str
    make: Callable[[int], Data]
    rows: int = 0  # left at 0 for data of a fixed size
    estimator: str = "SVC"
    parameters: dict = field(default_factory=dict)
    stand_in: Callable | None = None  # makes a peer's model from its class and the parameters

    def load(self, scale=1.0):
        return self.make(max(FEWEST_ROWS, round(self.rows * scale)))


@dataclass
class Contender:
    name: str
    module: str
    parameters: dict = field(default_factory=dict)

    def runs(self, workload):
        if self.module == "sklearnex.svm":  # it hands anything else back to scikit-learn
            ported = workload.estimator in ("SVC", "NuSVC", "SVR", "NuSVR", "SVCCV", "SVRCV")
            return ported and not workload.stand_in and find_spec("sklearnex") is not None
        return True

    def build(self, workload):
        """Return the workload's estimator, or what a user of this library would take for it."""
        module, name = import_module(self.module), workload.estimator
        parameters = workload.parameters | self.parameters
        if workload.stand_in and self.module != "svmfast":
            return workload.stand_in(getattr(module, name), **parameters)
        if name.endswith("CV") and self.module != "svmfast":
            return self.grid_search(workload)
        if name == "OnlineSVC" and self.module != "svmfast":
            return SGDClassifier(**parameters)
        return getattr(module, name)(**parameters)

    def grid_search(self, workload):
        model = getattr(import_module(self.module), workload.estimator.removesuffix("CV"))
        given = workload.parameters
        grid = {GRID_NAMES[name]: values for name, values in given.items() if name != "cv"}
        return GridSearchCV(model(**self.parameters), grid, cv=given["cv"], n_jobs=-1)


SVMFAST = Contender("svmfast", "svmfast")
REFERENCE = Contender("reference", "svmfast.reference")
SKLEARN = Contender("scikit-learn", "sklearn.svm")
INTELEX = Contender("intelex", "sklearnex.svm")
INTELEX_LARGE_CACHE = Contender("intelex, 2000 MB", "sklearnex.svm", {"cache_size": 2000})


def peers(workload):
    return [peer for peer in (SKLEARN, INTELEX) if peer.runs(workload)]
