"""SciPy's and PyMC's distributions, written as the forms of a model file.

Neither library is imported for this: whoever holds one of their objects has loaded it.
"""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from chainrisk_bayes.model.chances import Z95

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

FAMILIES = (
    "A chance takes a Beta, a lognormal or the uniform from 0 to 1; shares a Dirichlet; a loading or a spread a "
    "half-normal; and a slope a normal."
)
_LIBRARIES = ("scipy.stats.", "pytensor.", "pymc.")
_SCIPY_NAMES = {"norm": "normal", "halfnorm": "halfnormal", "lognorm": "lognormal"}
_UNNAMED = 'As shares, it needs a name for each weight: {("short", "long"): distribution}.'
_LARGEST_EXPONENT = 700


class Distribution(dict[str, object]):
    """A distribution's form in a file, which is empty if it has none. `flaw` says what is amiss, beyond its family."""

    def __init__(self, form: Mapping[str, object], called: str, flaw: str = "") -> None:
        super().__init__(form)
        self.called = called
        self.flaw = flaw

    def __repr__(self) -> str:
        return self.called

    def __reduce__(self) -> tuple[type[dict[str, object]], tuple[dict[str, object]]]:
        return dict, (dict(self),)


class _Unfit(Exception):
    """Its family may be one of ours, and it is still no prior."""


class _Stated(NamedTuple):
    """A family with its arguments, in PyTensor's names and order."""

    family: str
    arguments: list[object]


def is_distribution(value: object) -> bool:
    kind = value if isinstance(value, type) else type(value)
    return any(str(base.__module__).startswith(_LIBRARIES) for base in kind.__mro__)


def as_form(value: object) -> Distribution:
    try:
        stated = _of_pymc(cast("TensorVariable", value)) if hasattr(value, "owner") else _of_scipy(value)
        called = f"a {stated.family} distribution"
        if stated.family == "dirichlet" and np.asarray(stated.arguments[0]).ndim == 1:
            return Distribution({"dirichlet": np.asarray(stated.arguments[0], float).tolist()}, called, _UNNAMED)
        if stated.family not in _FORMS:
            return Distribution({}, called)
        return Distribution(_FORMS[stated.family](*map(_number, stated.arguments)), called)
    except _Unfit as flaw:
        return Distribution({}, "this distribution", str(flaw))


def named_shares(names: tuple[object, ...], value: object) -> dict[str, object] | None:
    """Return the form of a Dirichlet over so many options, or None if it is anything else."""
    weights = as_form(value).get("dirichlet") if is_distribution(value) else None
    if isinstance(weights, list) and len(weights) == len(names) == len(set(names)):
        return {"dirichlet": dict(zip(names, weights, strict=True))}
    return None


def _of_scipy(value: object) -> _Stated:
    kind = type(value).__name__
    if isinstance(value, type) or kind.endswith("_gen"):
        raise _Unfit("Give it its arguments, as in stats.beta(2, 30) or pm.Beta.dist(2, 30).")
    match kind:
        case "dirichlet_frozen":
            return _Stated("dirichlet", _attributes(value, "alpha"))
        case "Normal" | "StandardNormal":
            return _Stated("normal", _attributes(value, "mu", "sigma"))
        case "Uniform":
            return _Stated("uniform", _attributes(value, "a", "b"))
        case "rv_continuous_frozen" | "rv_discrete_frozen":
            return _of_frozen(value)
    raise _Unfit("Give one of SciPy's frozen distributions, such as stats.beta(2, 30).")


def _attributes(value: object, *names: str) -> list[object]:
    return [getattr(value, name) for name in names]


def _of_frozen(value: object) -> _Stated:
    state = vars(value)
    name = type(state["dist"]).__name__.removesuffix("_gen")
    family = _SCIPY_NAMES.get(name, name)
    if family not in _FORMS:
        return _Stated(family, [])
    shapes = (state["dist"].shapes or "").replace(",", " ").split()
    by_position = dict(zip([*shapes, "loc", "scale"], state["args"], strict=False))
    given = {key: _number(number) for key, number in ({"loc": 0, "scale": 1} | by_position | state["kwds"]).items()}
    loc, scale = given["loc"], given["scale"]
    match family:
        case "beta" if (loc, scale) != (0, 1):
            raise _Unfit(f"It has loc={loc:g} and scale={scale:g}, and a Beta prior runs from 0 to 1.")
        case "beta":
            return _Stated(family, [given["a"], given["b"]])
        case "lognormal" if loc or scale <= 0:
            raise _Unfit(f"It has loc={loc:g} and scale={scale:g}. Write lognorm(sigma, scale=median).")
        case "lognormal":
            return _Stated(family, [math.log(scale), given["s"]])
        case "uniform":
            return _Stated(family, [loc, loc + scale])
    return _Stated(family, [loc, scale])


def _of_pymc(variable: "TensorVariable") -> _Stated:
    from pytensor.graph.basic import Constant
    from pytensor.graph.traversal import graph_inputs
    from pytensor.tensor.random.op import RandomVariable

    if variable.name:
        raise _Unfit("It is a variable of a model. Give its .dist(), and share one value through `parameters`.")
    operation = variable.owner.op if variable.owner else None
    if not isinstance(operation, RandomVariable):
        raise _Unfit("")
    if variable.ndim > operation.ndim_supp:
        raise _Unfit("It has a shape. Give each chance a distribution of its own.")
    arguments = operation.dist_params(variable.owner)
    if not all(isinstance(source, Constant) for source in graph_inputs(arguments)):
        raise _Unfit("Its arguments are variables. Give numbers, or extend the model that to_pymc() returns.")
    return _Stated(operation.name, [argument.eval(mode="FAST_COMPILE") for argument in arguments])


def _number(argument: object) -> float:
    array = np.asarray(argument)
    if array.ndim or array.dtype.kind not in "iuf":
        raise _Unfit("Each of its arguments has to be one number.")
    return float(array)


def _uniform(low: float, high: float) -> dict[str, object]:
    if (low, high) != (0, 1):
        raise _Unfit(f"It runs from {low:g} to {high:g}. For a range, write {{between: [low, high]}}.")
    return {"beta": [1, 1]}


def _lognormal(mu: float, sigma: float) -> dict[str, object]:
    median, error_factor = (math.exp(min(power, _LARGEST_EXPONENT)) for power in (mu, sigma * Z95))
    if median >= 1:
        raise _Unfit(f"Its median is {median:g}, which is no chance. In SciPy that is `scale`, and in PyMC exp(mu).")
    return {"median": median, "error_factor": error_factor}


def _half_normal(loc: float, scale: float) -> dict[str, object]:
    if loc:
        raise _Unfit(f"It starts at {loc:g}, not at 0. SciPy takes `loc` first, so write halfnorm(scale=...).")
    return {"half_normal": scale}


_FORMS: Mapping[str, Callable[..., dict[str, object]]] = {
    "beta": lambda a, b: {"beta": [a, b]},
    "uniform": _uniform,
    "lognormal": _lognormal,
    "halfnormal": _half_normal,
    "normal": lambda mean, sd: {"normal": [mean, sd]},
}
