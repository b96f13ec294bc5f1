"""Seeded random pipelines that use every kind of node, edge, chance and fact. All are synthetic."""

import random

from chainrisk_bayes.model.description import EFFECT_FACTS, OUTCOMES, STOPS
from chainrisk_bayes.model.reading import read_model


class Generator:
    """Grows a pipeline block by block. A block is its entry node and its exit nodes."""

    def __init__(self, seed, *, effects, uncertain, shocks, conditions, latents, scale, panels=False, agents=0):
        self.random = random.Random(seed)
        self.effects, self.uncertain, self.scale = effects, uncertain, scale
        self.panels, self.members = panels, {}
        self.agents, self.tools = agents, {}
        self.nodes, self.edges, self.latents = {}, [], ["difficulty"] * latents
        self.levels = {"task": ["easy", "hard"]} if conditions else {}
        self.levels |= {f"shock {i}": ["active", "inactive"] for i in range(shocks)}

    def number(self, low, high):
        value = round(self.random.uniform(low, high), 6)
        return {"mean": value, "weight": 20 / min(value, 1 - value)} if self.uncertain else value

    def chance(self, low, high, *, nested=True):
        pick = self.random.random() if nested else 1
        if pick < 0.12 and self.levels:
            context = self.random.choice(list(self.levels))
            return {"by": context, "values": {level: self.chance(low, high) for level in self.levels[context]}}
        if 0.12 <= pick < 0.2:
            return {"by": "attempt", "values": [self.number(low, high), self.number(low, high)]}
        if 0.2 <= pick < 0.35 and self.latents:
            return {"base": self.number(low, high), "loadings": {"difficulty": round(self.random.uniform(0.3, 2), 2)}}
        return self.number(low, high)

    def fault(self):
        return self.chance(0.03 * self.scale, 0.3 * self.scale)

    def shares(self, names):
        weights = [self.random.randint(1, 9) for _ in names]
        if self.scale < 1:
            weights = [
                1 if name.startswith("stop") else 20 * weight for name, weight in zip(names, weights, strict=True)
            ]
        if self.uncertain:
            return {"dirichlet": dict(zip(names, weights, strict=True))}
        return {name: weight / sum(weights) for name, weight in zip(names, weights, strict=True)}

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def add(self, kind, **keys):
        name = f"{kind} {len(self.nodes)}"
        self.nodes[name] = {"kind": kind, **keys}
        return name

    def link(self, sources, target):
        """Lead edges to a node, or to all the members of a panel."""
        self.edges += [[source, name] for source in sources for name in self.members.get(target, [target])]

    def defects(self):
        keys = {"error": self.fault()}
        if self.maybe():
            keys |= {"detect": self.chance(0.3, 0.9), "recover": self.chance(0.3, 0.9)}
            if self.maybe(0.4):
                keys["on_unrecovered"] = self.random.choice(STOPS)
        return keys

    def sloped(self, chance):
        if self.maybe(0.7):
            return chance
        return {"base": self.number(0.1, 0.5), "slopes": {"step": round(self.random.uniform(-2, 2), 2)}}

    def tool(self, kind):
        if kind == "stop":
            keys = {"outcome": self.random.choice(STOPS)}
        elif kind == "check":
            keys = {"detect": self.sloped(self.chance(0.5, 0.95)), "false_alarm": self.sloped(self.fault())}
            keys |= {"recover": self.chance(0.2, 0.8)} if self.maybe(0.7) else {}
            keys |= {"on_flag": self.random.choice(STOPS)} if self.maybe() else {}
        else:
            keys = self.defects()
            keys |= {key: self.sloped(keys[key]) for key in ("error", "detect", "recover") if key in keys}
            keys |= {"action": "write"} if self.effects and self.maybe() else {}
        name = f"{kind} tool {len(self.tools)}"
        self.tools[name] = {"kind": kind, **keys}
        return name

    def moves(self, tools):
        def row():
            options = [name for name in tools if self.maybe(0.85)] or tools
            shares = self.shares([*options, "finish"])
            if "task" in self.levels and self.maybe(0.15):
                return {"by": "task", "values": {"easy": shares, "hard": self.shares([*tools, "finish"])}}
            return shares

        if self.maybe(0.25):
            return "unknown" if self.uncertain else row()
        going_on = [name for name in tools if self.tools[name]["kind"] != "stop"]
        rows = ["start", *going_on, *(f"{name}.detected" for name in going_on if self.maybe())]
        return {"by": "last", "values": {name: row() for name in rows}}

    def agent(self):
        self.agents -= 1
        kinds = ["stage", *self.random.choices(["stage", "check", "check", "stop"], k=self.random.randint(0, 3))]
        tools = [self.tool(kind) for kind in kinds]
        keys = self.defects() if self.maybe() else {}
        keys |= {"on_limit": self.random.choice(STOPS)} if self.maybe() else {}
        keys |= {"tools": {name: self.tools[name] for name in tools}, "next": self.moves(tools)}
        return self.add("agent", steps=self.random.randint(1, 4), **keys)

    def stage(self):
        if self.agents and self.maybe(0.6):
            return self.agent()
        keys = self.defects()
        if self.effects and self.maybe(0.6):
            if self.maybe(0.8):
                keys |= {"action": self.random.choice(["write", "external", "irreversible"])}
                keys |= {"compensate": self.chance(0.3, 0.9)} if self.maybe(0.7) else {}
                keys |= {"idempotent": True} if self.maybe(0.3) else {}
            if self.maybe():
                keys |= {"timeout": self.fault(), "retries": self.random.randint(0, 2)}
                if "action" in keys:
                    keys |= {"applied": self.chance(0.2, 0.8)}
                    keys |= {"readback": self.chance(0.2, 0.9)} if self.maybe() else {}
        return self.add("stage", **keys)

    def check(self):
        if self.panels and self.maybe():
            return self.panel()
        keys = {"detect": self.chance(0.5, 0.95), "on_flag": self.random.choice(STOPS)}
        keys |= {"false_alarm": self.fault()} if self.maybe() else {}
        keys |= {"recover": self.chance(0.1, 0.6)} if self.maybe(0.3) else {}
        return self.add("check", **keys)

    def member(self):
        keys = {"false_alarm": self.fault()} if self.maybe(0.8) else {}
        return self.add("check", detect=self.chance(0.4, 0.9), **keys)

    def panel(self):
        members = [self.member() for _ in range(self.random.choice([1, 2, 2, 3, 3, 4]))]
        keys = {"on_flag": self.random.choice(STOPS)}
        keys |= {"k": self.random.randint(1, len(members))} if self.maybe(0.7) else {}
        keys |= {"recover": self.chance(0.1, 0.6)} if self.maybe(0.3) else {}
        if self.maybe():
            spread = round(self.random.uniform(0.5, 3), 2)
            keys["spread"] = {"half_normal": spread} if self.uncertain else spread
        panel = self.add("panel", **keys)
        self.link(members, panel)
        self.members[panel] = members
        return panel

    def checked(self, size):
        entry, exits = self.block(size)
        check = self.check()
        self.link(exits, check)
        return entry, check

    def shared_loop(self, size):
        """Return the entry of a loop with two or three checks, and the last of them."""
        count = self.random.choice([2, 2, 3])
        start, check = self.checked(size // count)
        checks, later = [check], []
        for _ in range(count - 1):
            exits = [check]
            if self.maybe(0.25):  # An earlier check's fallback stays within the body.
                exits.append(self.stage())
                self.edges.append({"from": check, "to": exits[-1], "when": "flagged"})
            then, check = self.checked(size // count) if self.maybe(0.7) else [self.check()] * 2
            self.link(exits, then)
            checks.append(check)
            later += [then, check]
        self.edges.append({"from": checks, "to": start, "attempts": self.random.choice([1, 2, 2, 3])})
        if self.maybe():
            return start, check
        context = self.stage()
        self.link([context], start)
        self.link([context], self.random.choice(later))
        return context, check

    def shared(self, size):
        entry, check = self.shared_loop(size - 1)
        if self.maybe(0.7):
            return entry, [check]
        other = self.stage()
        self.edges.append({"from": check, "to": other, "when": "flagged"})
        return entry, [check, other]

    def block(self, size):
        if size <= 1:
            name = self.stage()
            return name, [name]
        shapes = ["serial", "serial", "check", "loop", "fallback", "router", "join", "bridge"]
        shape = self.random.choice([*shapes, "loop", "shared", "shared"] if self.panels else shapes)
        if shape == "shared":
            return self.shared(size)
        if shape == "serial":
            cut = self.random.randint(1, size - 1)
            (entry, middle), (then, exits) = self.block(cut), self.block(size - cut)
            self.link(middle, then)
            if (
                self.maybe(0.3) and middle == [entry] and self.nodes[exits[0]]["kind"] != "voter"
            ):  # Context, perhaps into a loop.
                self.link([entry], exits[0])
            return entry, exits
        if shape in ("check", "loop"):
            entry, check = self.checked(size - 1)
            if shape == "loop":
                self.edges.append({"from": check, "to": entry, "attempts": self.random.choice([1, 2, 2, 3])})
            return entry, [check]
        if shape == "fallback":
            (entry, check), (other, exits) = self.checked(size // 2), self.block(size // 2)
            self.edges.append({"from": check, "to": other, "when": "flagged"})
            if self.maybe(0.3):
                self.edges.append({"from": check, "to": entry, "attempts": 2})
            if self.maybe():
                context = self.stage()
                self.edges += [[context, entry], [context, other]]
                entry = context
            return entry, [check, *exits]
        return self.router(size) if shape == "router" else self.join(size, bridge=shape == "bridge")

    def router(self, size):
        branches = [self.block((size - 1) // 2) for _ in range(2)]
        if self.maybe(0.4):
            stop = self.add("stop", outcome=self.random.choice(STOPS))
            branches.append((stop, [stop]))
        names = [entry for entry, _ in branches]
        routes = self.shares(names)
        if "task" in self.levels and self.maybe(0.3):
            routes = {"by": "task", "values": {"easy": routes, "hard": self.shares(names[1:])}}
        router = self.add("router", routes=routes, **(self.defects() if self.maybe() else {}))
        self.edges += [[router, name] for name in names]
        return router, [name for _, exits in branches for name in exits]

    def joined(self, exits):
        if len(exits) == 1:
            return exits
        name = self.stage()
        self.link(exits, name)
        return [name]

    def join(self, size, bridge):
        width = self.random.randint(2, 3)
        start, branches = self.stage(), [self.block((size - 2) // width) for _ in range(width)]
        if self.scale < 1:  # In a long chain, a vote that routes leave short of candidates would stop every run.
            branches = [(entry, self.joined(exits)) for entry, exits in branches]
        ends = [name for _, exits in branches for name in exits]
        self.edges += [[start, entry] for entry, _ in branches]
        if bridge and self.nodes[branches[1][1][-1]]["kind"] != "voter":  # Not series-parallel.
            self.link(branches[0][1][:1], branches[1][1][-1])
        kind = self.random.choice(["stage", "redundant", "voter"])
        keys = self.defects() if kind == "stage" or self.maybe() else {}
        if kind == "redundant":
            keys["select"] = self.chance(0.5, 0.95)
        if kind == "voter":
            keys |= {"agree": self.chance(0.3, 0.9)} if self.maybe() else {}
            keys |= {"k": len(ends), "on_split": self.random.choice(STOPS)} if self.maybe(0.3) else {}
        join = self.add(kind, **keys)
        self.link(ends, join)
        return start, [join]

    def contexts(self, affected):
        found = {"latents": self.latents, "shocks": {}, "conditions": {}}
        hittable = [name for name, keys in (self.nodes | self.tools).items() if keys["kind"] != "stop"]
        for name in self.levels:
            if name == "task":
                found["conditions"][name] = self.shares(self.levels[name])
                continue
            low, high = 0.05 * self.scale, 0.3 * self.scale
            keys = {"probability": self.number(low, high)}
            if "task" in self.levels and self.maybe(0.3):
                keys["probability"] = {
                    "by": "task",
                    "values": {at: self.number(low, high) for at in self.levels["task"]},
                }
            keys["affects"] = self.random.sample(hittable, min(len(hittable), affected))
            keys |= {"fail": self.chance(0.3, 0.9)} if self.maybe(0.7) else {}
            keys |= {"detect": self.number(0.2, 0.8), "recover": self.number(0.2, 0.8)} if self.maybe() else {}
            found["shocks"][name] = keys
        return found

    def fact(self, model):
        if self.maybe(0.3):
            return self.random.choice([*OUTCOMES, *model.shocks, *(EFFECT_FACTS if self.effects else ())])
        return self.fact_of(model, self.random.choice(list(model.nodes.values())))

    def fact_of(self, model, node):
        name = self.random.choice(node.facts)
        loops = () if name in EFFECT_FACTS else model.loops_around[node.name]
        numbers = [self.random.randint(1, loop.attempts) for loop in loops[: self.random.randint(0, len(loops))]]
        return f"{node.name}{''.join(f'#{number}' for number in numbers)}.{name}"


def random_document(
    seed, *, size=7, effects=False, uncertain=False, shocks=2, conditions=True, latents=False, panels=False, agents=0
):
    """Return a model of about `size` nodes, whose chances are large enough for a simulation to see.

    With `panels`, half of its checks are panels, whose members come on top of `size`, and checks may share a loop.
    With `agents`, from one to so many stages are agents, and each of their tools has a top event.
    """
    contexts = {"shocks": shocks, "conditions": conditions, "latents": latents}
    source = Generator(seed, effects=effects, uncertain=uncertain, panels=panels, agents=agents, scale=1, **contexts)
    _, exits = source.block(size)
    if agents and not source.tools:
        source.link(exits, source.agent())
    document = {"name": f"random {seed}", "nodes": source.nodes, "edges": source.edges, **source.contexts(affected=3)}
    model = read_model(document)
    tops = {
        "wrong_answer": "wrong",
        "no_answer": list(STOPS),
        "one_fact": source.fact(model),
        "mixed": [{"all": [source.fact(model), {"not": source.fact(model)}]}, source.fact(model)],
    }
    tops |= {f"of {name}": source.fact_of(model, model.nodes[name]) for name in source.tools}
    if effects:
        tops |= {f"any_{fact}": fact for fact in EFFECT_FACTS}
    return document | {"top_events": {name: {"when": when} for name, when in tops.items()}}


def seeds(count, *, with_panels, first=0):
    """Return a test's pairs of `seed` and `panels`."""
    return [(first + number, number >= count) for number in range(count + with_panels)]


def long_document(nodes, *, shocks=4, seed=0):
    """Return a chain of random blocks with exactly `nodes` nodes, overlapping shocks, and every chance uncertain."""
    source = Generator(seed, effects=False, uncertain=True, shocks=shocks, conditions=False, latents=False, scale=0.1)
    exits = []
    while len(source.nodes) < nodes:
        entry, ends = source.block(6 if len(source.nodes) < nodes - 20 else 1)
        source.link(exits, entry)
        exits = ends
    contexts = source.contexts(affected=max(3, nodes * 2 // (5 * max(shocks, 4))))
    return {"nodes": source.nodes, "edges": source.edges, **contexts, "top_events": {"wrong_answer": {"when": "wrong"}}}
