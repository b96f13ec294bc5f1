"""A panel of 15 in a loop of 5 attempts, beside a voter of 15 stages. A time includes compiling the model."""

import chainrisk_bayes as cr
from benchmarks.measuring import figure, timed
from chainrisk_bayes.exact import circuits

SIZE = 15


def seconds(steps, **keys):
    def analyze():
        circuits.compile_structure.cache_clear()
        return cr.Pipeline(steps, **keys).analyze(draws=4000, seed=1).summary()

    return timed(analyze, repeats=15)[0]


def retried(**keys):
    members = (cr.check(f"judge {i}", {"mean": 0.8}, false_alarm={"mean": 0.05}) for i in range(SIZE))
    return cr.loop(cr.stage("draft", {"mean": 0.3}), cr.panel("review", *members, **keys), attempts=5)


def main():
    vote = cr.voter("vote", *(cr.stage(f"judge {i}", {"mean": 0.1}) for i in range(SIZE)))
    voter, panel = seconds(vote), seconds(retried())
    figure(
        f"the panel, {panel:.3f} s; the voter, {voter:.3f} s", f"{panel / voter:.1f} x", "at most 3", panel <= 3 * voter
    )
    voter, panel = seconds(vote, task_variation={"spread": 2}), seconds(retried(spread=2))
    figure(
        f"both with a spread of 2: {panel:.3f} s; {voter:.3f} s",
        f"{panel / voter:.1f} x",
        "at most 3",
        panel <= 3 * voter,
    )


if __name__ == "__main__":
    main()
