"""Opens whatever users have stored, by the ending of its name: a model, a fault tree or a saved result."""

import os
from collections.abc import Sequence
from pathlib import Path

from chainrisk_bayes.errors import ChainRiskError, described
from chainrisk_bayes.exact.circuits import check_some_end_delivers
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.files import load_model
from chainrisk_bayes.storage.results import load_study
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.openpsa.reading import read_tree
from chainrisk_bayes.trees.questions import AnyStudy
from chainrisk_bayes.trees.targets import Targets, with_targets

ENDINGS = (".yaml", ".yml", ".json", ".xml", ".nc")


def open_file(
    path: PathLike, more: Sequence[PathLike] = (), mission_time: float | None = None, target: Targets | None = None
) -> Model | Tree | AnyStudy:
    for given in (path, *more):
        if not isinstance(given, str | os.PathLike):
            remedy = "Give several paths one by one, and mission_time and target by keyword."
            raise ChainRiskError(f"load takes the path of a file, not {described(given)}. {remedy}")
    suffix = Path(path).suffix.casefold()
    if suffix == ".xml":
        tree = read_tree([path, *more], mission_time)
        return tree if target is None else with_targets(tree, target)
    if more or mission_time is not None:
        raise ChainRiskError(f"{path}: only an Open-PSA model can stand in several files, or have a mission time.")
    if suffix not in ENDINGS:
        raise ChainRiskError(f"{path}: expected a model (.yaml, .json), a fault tree (.xml) or a saved result (.nc).")
    if target is not None:
        own = "A saved result keeps the targets that it was made with"
        if suffix != ".nc":
            own = "A model file states each `target` under `top_events`"
        raise ChainRiskError(f"{path}: `target` is only for an Open-PSA tree (.xml). {own}.")
    if suffix == ".nc":
        return load_study(path)
    model = load_model(path)
    check_some_end_delivers(model, str(path))
    return model
