"""The campaigns of labels or injected faults that are worth trying, and how each is carried out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.analysis.decisions.preposterior import Outlook, Sides, joint_outlook, single_outlook
from chainrisk_bayes.analysis.decisions.variance import main_effect
from chainrisk_bayes.analysis.decisions.what_if import WhatIf
from chainrisk_bayes.inference.priors import generator
from chainrisk_bayes.model.chances import Form, Logit, Sloped, parameters_of, parts
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import sides, within

_CANDIDATES = 8
_DRAWS_FOR_RANKING = 8000
_MEASURED_TOGETHER = (2, 3)

_ACTIONS = {
    "error": "label executions of {owner} for a defect of its own",
    "detect": "inject defects at {owner} and count those detected",
    "recover": "inject defects at {owner} and count the detected ones that are recovered",
    "false_alarm": "send correct work through {owner} and count the flags",
    "select": "give {owner} mixed candidates and count its right choices",
    "agree": "label votes of {owner} with a wrong majority for whether the answers coincide",
    "timeout": "count the timeouts among calls of {owner}",
    "applied": "inject timeouts at {owner} and count the calls that took effect",
    "readback": "inject timeouts at {owner} and count those after which it learns the truth",
    "compensate": "flag applied effects of {owner} and count those undone",
    "routes": "count the routes that {owner} takes",
    "next": "record the calls of {owner} in order",
    "probability": "label runs for whether {owner} was active",
    "fail": "force {owner} and count the executions that it hits",
}


@dataclass(frozen=True)
class Campaign:
    """So many `trials` of each of `names`: parameters, or the top event for labels on whole runs."""

    names: tuple[str, ...]
    trials: int
    cost: float
    outlook: Outlook

    @property
    def measure(self) -> str:
        return " + ".join(self.names)


def try_campaigns(what_if: WhatIf, goal: float, sizes: Sequence[int], prices: Mapping[str, float]) -> list[Campaign]:
    """Try the parameters that tell most for their price, whole runs, and the best parameters together."""
    study = what_if.study
    table = what_if.reshuffled()
    summed = what_if.on(table)
    is_within, is_over = sides(summed.draws, goal, summed.accuracy)
    if what_if.at_usual_spread and not study.is_waived("independence_untested", what_if.top):
        is_within &= within(summed.ask(what_if.at_usual_spread).draws, goal)  # No count tests independence.
    standing = Sides(is_within, is_over)
    draws = {name: table[study.model.index[name]] for name in _measurable(study, what_if.top)}
    ranked = _most_informative(draws, standing.is_within.astype(float) - standing.is_over, prices)
    draws[what_if.top] = summed.draws

    random = generator(study.seed, "campaigns")
    campaigns: list[Campaign] = []
    for names in _measures(what_if, ranked):
        campaigns += _of_each_size({name: draws[name] for name in names}, standing, sizes, prices, random)
    return campaigns


def try_counting(
    study: Study, top: str, goal: float, sizes: Sequence[int], prices: Mapping[str, float]
) -> list[Campaign]:
    """Try whole runs alone, since nothing else moves a verdict that rests on the ledger's own count."""
    counted = study.judged(top).headline
    standing = Sides(*sides(counted, goal))
    return list(_of_each_size({top: counted}, standing, sizes, prices, generator(study.seed, "campaigns")))


def _of_each_size(
    measured: Mapping[str, np.ndarray],
    standing: Sides,
    sizes: Sequence[int],
    prices: Mapping[str, float],
    random: np.random.Generator,
) -> Iterator[Campaign]:
    values = np.array(list(measured.values()))
    price = sum(prices.get(name, 1.0) for name in measured)
    for trials in sizes:
        if len(measured) == 1:
            outlook = single_outlook(values[0], standing, trials, random)
        else:
            outlook = joint_outlook(values, standing, trials, random)
        if outlook is None:
            return  # A larger campaign would leave still fewer draws in play.
        yield Campaign(tuple(measured), trials, trials * price, outlook)


def _measurable(study: Study, top: str) -> list[str]:
    """Return the chances and shares that a count bears on directly. A shifted one is never seen on its own."""
    logits = [part for form in study.model.forms() for part in parts(form) if isinstance(part, Logit | Sloped)]
    shifted = {parameter.name for logit in logits for parameter in parameters_of(logit)}
    uncertain = [study.parameters[name] for name in study.rests_on(top) if study.parameters[name].uncertain]
    return [
        parameter.name for parameter in uncertain if parameter.name not in shifted and parameter.role != "variation"
    ]


def _most_informative(draws: Mapping[str, np.ndarray], side: np.ndarray, prices: Mapping[str, float]) -> list[str]:
    def information_for_price(name: str) -> float:
        information = main_effect(draws[name][:_DRAWS_FOR_RANKING], side[:_DRAWS_FOR_RANKING])
        return information / prices.get(name, 1.0)

    return sorted(draws, key=information_for_price, reverse=True)[:_CANDIDATES]


def _measures(what_if: WhatIf, ranked: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for name in (*ranked, what_if.top):
        yield (name,)
    # Counts on two shares of one whole are one multinomial, not two binomials.
    separate = [name for rank, name in enumerate(ranked) if set(ranked[:rank]).isdisjoint(what_if.share_set(name))]
    for count in _MEASURED_TOGETHER:
        if len(separate) >= count:
            yield tuple(separate[:count])


def how_to_measure(model: Model, top: str, names: Sequence[str]) -> str:
    actions = [f"label whole runs for {top}" if name == top else _action(model, name) for name in names]
    return "; ".join(actions)


def _action(model: Model, name: str) -> str:
    for owner, place, form in _places(model, name):
        if not any(parameter.name == name for parameter in parameters_of(form)):
            continue
        key = place.partition("[")[0]  # Each row of `next` has a key of its own.
        action = _ACTIONS[key].format(owner=owner)
        _, bracket, level = name.partition("[")
        if bracket and key not in ("routes", "next"):
            return f"{action}, at [{level}"
        return action
    return f"label runs for {name}"


def _places(model: Model, name: str) -> Iterator[tuple[str, str, Form]]:
    """Yield the owner, key and form of each place that may use a parameter. A component stands for its nodes."""
    for node in model.nodes.values():
        owner = node.name
        if node.component and name.startswith(f"{node.component}."):
            owner = node.component
        for key, form in node.forms.items():
            yield owner, key, form
    for shock in model.shocks.values():
        for key in ("detect", "recover", "probability", "fail"):
            yield shock.name, key, getattr(shock, key)
