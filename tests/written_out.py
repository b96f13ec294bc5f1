"""Seeded random pipelines with `copies`, and the same pipelines with each copy written out as a node."""

import copy
import random

from chainrisk_bayes.model.reading import read_model
from tests.random_models import random_document

WIDTHS = {1: 0.2, 2: 0.3, 4: 0.5}


def with_fans(seed, **options):
    """Return a random model in which up to three stages have copies, one of them as many as the covariate `width`."""
    document = random_document(seed, **options)
    model = read_model(document)
    pick = random.Random(seed)
    stages = [node for node in model.nodes.values() if node.kind == "stage"]
    pick.shuffle(stages)
    stages.sort(key=lambda node: not any(model.nodes[name].traits.joins for name in model.successors[node.name]))
    for number, node in enumerate(stages[:3]):
        keys = document["nodes"][node.name]
        keys["copies"] = "width" if number == 0 and seed % 3 else pick.choice([2, 2, 3])
        if (
            node.is_effect
            and model.loops_around[node.name]
            and keys.keys() & {"timeout", "on_unrecovered", "compensate"}
        ):
            keys["idempotent"] = True
        for name in model.successors[node.name]:
            document["nodes"][name].pop("k", None)
        fact = pick.choice(node.facts)
        document["top_events"][f"of fan {number}"] = {"when": {"all": [f"{node.name}.{fact}", {"not": "wrong"}]}}
    return document | ({"covariates": {"width": {"values": WIDTHS}}} if seed % 3 else {})


def written_out(document, width=None):
    """Return the model with a node for each copy, behind a faultless step that routes, loops and fallbacks lead to."""
    document = copy.deepcopy(document)
    document.pop("covariates", None)
    nodes = document["nodes"]
    fans = {}
    for name in [name for name, keys in nodes.items() if "copies" in keys]:
        keys = nodes[name]
        count = keys.pop("copies")
        fans[name] = [f"{name} copy {number}" for number in range(width if isinstance(count, str) else count)]
        nodes |= dict.fromkeys(fans[name], keys) | {name: {"error": 0}}
    edges = [[name, own] for name, copies in fans.items() for own in copies]
    for edge in document.get("edges", ()):
        edges += [edge] if isinstance(edge, dict) else [[own, edge[1]] for own in fans.get(edge[0], edge[:1])]
    for shock in document.get("shocks", {}).values():
        shock["affects"] = [own for name in shock["affects"] for own in fans.get(name, [name])]
    for top in document.get("top_events", {}).values():
        top["when"] = _of_any_copy(top["when"], fans)
    return document | {"edges": edges}


def _of_any_copy(when, fans):
    if isinstance(when, dict):
        return {operator: _of_any_copy(terms, fans) for operator, terms in when.items()}
    if isinstance(when, list):
        return [_of_any_copy(term, fans) for term in when]
    name = when.rpartition(".")[0].partition("#")[0]
    return [own + when.removeprefix(name) for own in fans[name]] if name in fans else when


def over_widths(document, figures):
    """Return the mean over the workload of a written-out model's `figures`, which are a pandas series."""
    widths = document["covariates"]["width"]["values"] if "covariates" in document else {None: 1}
    parts = [share * figures(written_out(document, width)) for width, share in widths.items()]
    return sum(parts[1:], parts[0])
