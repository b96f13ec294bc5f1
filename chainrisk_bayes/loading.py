"""Opens whatever users have stored: model files, fault trees, saved results, and the examples."""

from pathlib import Path
from typing import Any

from chainrisk_bayes.errors import ChainRiskError, suggest
from chainrisk_bayes.fault_tree import FaultTree, TreeResult
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.result import Result
from chainrisk_bayes.storage.opening import open_file
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.sources import of_deviates

_PACKAGE = Path(__file__).parent


# What is returned depends on the file, and a union would make every caller narrow it.
def load(path: PathLike, *more: PathLike, mission_time: float | None = None) -> Any:
    """Return the `Pipeline` in a .yaml or .json file, the `FaultTree` in Open-PSA .xml files, or a saved .nc result.

    `mission_time` is an Open-PSA model's, in hours: a year unless it is given.

    >>> import chainrisk_bayes as cr
    >>> cr.load(cr.example_path("serial.yaml")).name
    'serial'
    """
    opened = open_file(path, more, mission_time)
    if isinstance(opened, Model):
        return Pipeline(opened)
    if isinstance(opened, Tree):
        return FaultTree(of_deviates(opened))
    if isinstance(opened, Study):
        return Result(Pipeline(opened.model), opened)
    return TreeResult(opened)


def example_path(name: str) -> Path:
    """Return the path of a file that comes with the package: an example model, its ledger or its traces.

    >>> import chainrisk_bayes as cr
    >>> cr.example_path("tau-airline.counts.csv").is_file()
    True
    """
    folder = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"  # Wheel or clone.
    files = {path.name: path for path in sorted(folder.iterdir())}
    if name not in files:
        raise ChainRiskError(f"There is no example {name!r}. {suggest(name, files)} All are in {folder}.")
    return files[name]


def example(name: str) -> Pipeline:
    """Return an example model by its name, such as ``refund-assistant``.

    >>> import chainrisk_bayes as cr
    >>> cr.example("voter").name
    'voter'
    """
    return load(example_path(f"{name.removesuffix('.yaml')}.yaml"))
