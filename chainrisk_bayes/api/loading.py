"""Opens whatever users have stored: model files, fault trees, saved results, and the examples."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from chainrisk_bayes.api.pipeline import Pipeline
from chainrisk_bayes.api.result import Result
from chainrisk_bayes.api.storage import load_result
from chainrisk_bayes.api.tree import load_tree
from chainrisk_bayes.api.tree_result import restore
from chainrisk_bayes.errors import ChainRiskError, suggest
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.model.files import load_model
from chainrisk_bayes.model.reading import read_model

_PACKAGE = Path(__file__).parent.parent


def load(path: PathLike, *more: PathLike, mission_time: float | None = None) -> Any:
    """Return the `Pipeline` in a .yaml or .json file, the `FaultTree` in Open-PSA .xml files, or a saved .nc result.

    `mission_time` is an Open-PSA model's, in hours: a year unless it is given.

    >>> import chainrisk_bayes as cr
    >>> cr.load(cr.example_path("serial.yaml")).name
    'serial'
    """
    try:
        suffix = Path(path).suffix.casefold()
    except TypeError:
        raise ChainRiskError(f"load takes the path of a file, not a {type(path).__name__}.") from None
    if suffix == ".xml":
        return load_tree([path, *more], **({} if mission_time is None else {"mission_time": mission_time}))
    if more or mission_time is not None:
        raise ChainRiskError(f"{path}: only an Open-PSA model can stand in several files, or have a mission time.")
    if suffix == ".nc":
        return _saved_result(path)
    if suffix not in (".yaml", ".yml", ".json"):
        raise ChainRiskError(f"{path}: expected a model (.yaml, .json), a fault tree (.xml) or a saved result (.nc).")
    return Pipeline._of(load_model(path), str(path))


def _saved_result(path: PathLike) -> Any:
    stored, names = load_result(path)
    if stored.subject.get("kind") != "pipeline":
        return restore(stored, names)
    pipeline = Pipeline._of(replace(read_model(stored.subject["model"]), sources=stored.subject.get("sources", {})))
    # Rows go by name, so that a later release is free to order its parameters otherwise.
    row = {name: i for i, name in enumerate(names)}
    table = stored.posterior.table[[row[name] for name in pipeline._model.parameters]]
    return Result(pipeline, replace(stored.posterior, table=table), stored.evidence)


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
