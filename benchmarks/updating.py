"""The fiftieth weekly update beside one fit of all fifty weeks' rows, and how often a sound series gets an alarm."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import chainrisk_bayes as cr
from benchmarks.measuring import figure, timed

WEEKS = 50


def last_step(what, pipeline, weeks, most=2, **options):
    """The earlier updates have few draws, since only their evidence goes on."""
    result = pipeline.fit(weeks[0], draws=40, seed=1, progress=False)
    for week in weeks[1:-1]:
        result = result.update(week, draws=40, seed=1, progress=False, **options)
    update, _ = timed(lambda: result.update(weeks[-1], seed=1, progress=False, **options).summary(), repeats=3)
    rows = pd.concat(weeks)
    whole, _ = timed(lambda: pipeline.fit(rows, seed=1, progress=False).summary(), repeats=3)
    mark = (f"at most {most}", update <= most * whole) if most else ()
    figure(f"{what}: {update:.2f} s against {whole:.2f} s", f"{update / whole:.1f} x", *mark)


def tried(random, chances):
    outcomes = np.where(random.random(len(chances)) < chances, "wrong", "correct")
    return pd.DataFrame({"case": np.arange(len(chances)), "outcome": outcomes})


def has_alarm(result):
    return any(found.severity == "alarm" for found in result.notices)


def false_alarms(pipeline, series=40, length=10):
    """Each series has a change half way, which is named. An alarm is meant to stay, so only its start counts."""
    raised = 0
    clear = 0
    for number in range(series):
        result = pipeline.analyze(draws=400)
        for week in range(length):
            runs = pipeline.simulate(
                runs=500, seed=number * length + week, at="means", columns=["a.defect", "b.defect"]
            )
            was_clear = not has_alarm(result)
            result = result.update(runs, changed=["b"] if week == length // 2 else [], draws=400, seed=1)
            clear += was_clear
            raised += was_clear and has_alarm(result)
    share = raised / clear
    figure(f"new alarms in {clear} sound updates", f"{share:.1%}", "at most 2%", share <= 0.02)


def main():
    random = np.random.default_rng(0)
    steps = cr.serial(*(cr.stage(name, {"mean": 0.1}) for name in "ab"))
    checked = cr.Pipeline(cr.serial(steps, cr.check("review", {"beta": [8, 2]})))
    simulate = partial(checked.simulate, runs=2000, at="means", columns=["a.defect", "review.flagged", "outcome"])
    logs = [simulate(seed=seed) for seed in range(WEEKS)]
    chances = random.beta(0.5, 1, 500)
    trials = [tried(random, chances) for _ in range(WEEKS)]
    agent = cr.Pipeline(cr.stage("agent", "unknown"))
    with warnings.catch_warnings(action="ignore"):
        last_step("2,000 runs a week", checked, logs)
        last_step("the same with keep=0.9", checked, logs, keep=0.9)
        last_step("the same 500 tasks each week", agent, trials)
        last_step("the same with keep=0.9", agent, trials, keep=0.9)
        false_alarms(cr.Pipeline(steps, task_variation="none"))


if __name__ == "__main__":
    main()
