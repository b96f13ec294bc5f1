"""Opens whatever users have stored: model files, fault trees, saved results, and the examples."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from chainrisk_bayes.errors import ChainRiskError, described, suggest
from chainrisk_bayes.fault_tree import FaultTree, TreeResult
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.progress import shows_progress
from chainrisk_bayes.result import Result
from chainrisk_bayes.storage.opening import open_file
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.sources import of_deviates

_PACKAGE = Path(__file__).parent
_EXAMPLES = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"  # Wheel or clone.


# What is returned depends on the file, and a union would make every caller narrow it.
@shows_progress
def load(
    path: PathLike,
    *more: PathLike,
    mission_time: float | None = None,
    target: float | str | Mapping[str, float | str] | None = None,
) -> Any:
    """Open a model file, a fault tree or a saved result.

    Parameters
    ----------
    path
        The file: a model (.yaml, .yml or .json), an Open-PSA fault tree (.xml), or a saved result (.nc).
    *more
        Further .xml files of the same Open-PSA model.
    mission_time
        The mission time of an Open-PSA model, in hours. By default it is a year: 8,760.
    target
        The highest acceptable probability of each top gate of an Open-PSA model: a number, a tier such as
        ``"tier 4"``, or a mapping from some top gates to either. The tree's results then have verdicts, and keep the
        targets when they are saved. A model file and a saved result hold their own targets.

    Returns
    -------
    Pipeline, FaultTree, Result or TreeResult
        Whichever the file holds.

    Raises
    ------
    ChainRiskError
        If the file cannot be read, has another ending, or is past a [size limit](limits.md#files). If a model has
        mistakes, one message lists them with their lines. Only .xml takes `more`, `mission_time` and `target`.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> cr.load(cr.example_path("serial.yaml")).name
    'serial'
    >>> tree = cr.load(cr.example_path("cooling.xml"), target=0.02)
    >>> tree.analyze(seed=1).summary()["verdict"].to_dict()
    {'no-cooling': 'met'}
    """
    opened = open_file(path, more, mission_time, target)
    if isinstance(opened, Model):
        return Pipeline(opened)
    if isinstance(opened, Tree):
        return FaultTree(of_deviates(opened))
    if isinstance(opened, Study):
        return Result(Pipeline(opened.model), opened)
    return TreeResult(opened)


def example_path(name: str) -> Path:
    """Return the path of an example file that comes with the package: a model, a fault tree, a ledger or traces.

    Parameters
    ----------
    name
        The file's name with its ending, such as "cooling.xml".

    Returns
    -------
    Path
        The file. Its `parent` is the folder of all examples.

    Raises
    ------
    ChainRiskError
        If there is no such file.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> cr.example_path("tau-airline.counts.csv").is_file()
    True
    """
    files = {path.name: path for path in sorted(_EXAMPLES.iterdir())}
    if _checked_name(name) not in files:
        raise ChainRiskError(f"There is no example {name!r}. {suggest(name, files)} All are in {_EXAMPLES}.")
    return files[name]


def example(name: str) -> Pipeline:
    """Return an example pipeline that comes with the package.

    Parameters
    ----------
    name
        Its name, such as "serial", "loop", "voter", "router", "refund-assistant" or "booking-agent".

    Returns
    -------
    Pipeline
        The model with its priors. `example_path` finds its file and any ledger.

    Raises
    ------
    ChainRiskError
        If there is no such pipeline.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> cr.example("voter").name
    'voter'
    """
    # A name with a second ending, such as .checks.yaml, is a file that goes with a model.
    models = {path.stem: path for path in sorted(_EXAMPLES.glob("*.yaml")) if "." not in path.stem}
    stem = _checked_name(name).removesuffix(".yaml")
    if stem not in models:
        raise ChainRiskError(
            f"There is no example pipeline {name!r}. {suggest(stem, models)} "
            "For a fault tree or a ledger, use example_path."
        )
    return load(models[stem])


def _checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise ChainRiskError(f"name has to be an example's name as text, not {described(name)}.")
    return name
