"""What ten times the copies cost, and a fan beside its copies written out. A time includes compiling the model."""

import chainrisk_bayes as cr
from benchmarks.measuring import figure, timed
from chainrisk_bayes.exact import circuits


def seconds(steps, **keys):
    def analyze():
        circuits.compile_structure.cache_clear()
        return cr.Pipeline(steps, **keys).analyze(draws=4000, seed=1).summary()

    return timed(analyze, repeats=5)[0]


def solver(name="solver", **keys):
    return cr.stage(name, {"mean": 0.3}, **keys)


def voted(copies, **keys):
    return cr.voter("vote", solver(copies=copies, **keys))


def growth(what, few, time):
    before, after = time(few), time(10 * few)
    words = f"{what}: {few:,}, {before:.3f} s; {10 * few:,}, {after:.3f} s"
    figure(words, f"{after / before:.1f} x", "at most 12", after <= 12 * before)


def main():
    growth("merged", 1000, lambda copies: seconds(cr.serial(solver(copies=copies), cr.stage("merge", 0))))
    for few in (100, 1000):
        growth("voted", few, lambda copies: seconds(voted(copies)))
    growth("voted, with timeouts", 100, lambda copies: seconds(voted(copies, timeout={"mean": 0.05})))
    growth("voted, tasks differ", 100, lambda copies: seconds(voted(copies), task_variation={"spread": 2}))
    fan = seconds(voted(101))
    apart = seconds(cr.voter("vote", *(solver(f"solver {number}") for number in range(101))))
    figure(f"101 voted, {fan:.3f} s; written out, {apart:.3f} s", f"{apart / fan:.0f} x faster")


if __name__ == "__main__":
    main()
