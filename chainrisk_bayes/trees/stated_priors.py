"""Priors that a user gives to a fault tree's basic events, in the forms of a model file."""

from collections import Counter
from dataclasses import replace

from chainrisk_bayes.model.chances import Beta, Fixed, LogNormal, Parameter
from chainrisk_bayes.model.checker import Checker, plain
from chainrisk_bayes.model.forms import FormReader, Site
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.expressions import Value, call, parameters_in


def with_priors(tree: Tree, written: object) -> Tree:
    """Return the tree in which each of these events has a deviate of its own, whatever it rested on before."""
    check = Checker()
    forms = FormReader(check, {}, (), {}, {})
    parameters = dict(tree.parameters)
    events = dict(tree.events)
    values = [*parameters.values(), *(event.chance for event in events.values())]
    uses = Counter(used for value in values for used in parameters_in(value))
    for name, prior in check.mapping(plain(written), ("priors",)).items():
        site = Site(("priors", name), name)
        if not check.reference(name, site.place, events, "basic event"):
            continue
        value = _value(forms, prior, site)
        deviate = name
        while deviate in parameters and (events[name].chance != deviate or uses[deviate] > 1):
            deviate += ".probability"
        parameters[deviate] = value
        events[name] = replace(events[name], chance=deviate)
    check.raise_problems()
    return replace(tree, events=events, parameters=parameters)


def _value(forms: FormReader, written: object, site: Site) -> Value:
    match forms.chance(written, site):
        case Parameter(prior=Beta(a, b)):
            return call("beta-deviate", float(a), float(b))
        case Parameter(prior=LogNormal(mu, sigma)):
            return call("lognormal-deviate", mu, sigma)
        case Parameter(prior=Fixed(chance)):
            return chance
    if not forms.check.problems:
        forms.check.fail(site.place, "a basic event takes one prior, such as {mean: 0.02}.")
    return 0.0
