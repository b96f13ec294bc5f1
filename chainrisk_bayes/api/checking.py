"""The checks that need no model, only ledgers, and the comparison of several fits."""

from collections.abc import Mapping, Sequence
from typing import Any

from chainrisk_bayes.analysis.checking import dependence as of_panel
from chainrisk_bayes.analysis.checking import leave_one_out, substitution
from chainrisk_bayes.analysis.checking.panel import failure_columns, names_in, read_panel
from chainrisk_bayes.analysis.checking.repeats import from_tasks, repeats_answer
from chainrisk_bayes.analysis.checking.retries import ledger_tasks
from chainrisk_bayes.api.analysis import Analysis
from chainrisk_bayes.api.checking_methods import ResultChecking, checked_tasks, checked_tries
from chainrisk_bayes.api.cores import checked_seed
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.ledger.reading import read_ledger

type Names = str | Sequence[str] | None


def dependence(ledger: Any, *, nodes: Names = None, by: Names = None, seed: int = 0) -> Analysis:
    """Test whether nodes fail independently in a run ledger, and whether strata or difficulty explain it if not.

    `nodes` are names of nodes, or of columns in which yes or 1 is a failure; by default, all with a column `defect` or
    `wrong`. `by` names the columns whose values make the strata.

    >>> import chainrisk_bayes as cr, pandas as pd
    >>> runs = pd.DataFrame({"a.wrong": [0, 0, 1, 1], "b.wrong": [0, 1, 0, 1], "count": [880, 20, 20, 80]})
    >>> cr.dependence(runs).table[["both", "expected", "verdict"]].to_dict("records")
    [{'both': 80, 'expected': 10.0, 'verdict': 'fail together'}]
    """
    strata = names_in(by, "by")
    panel = read_panel(read_ledger(ledger), names_in(nodes, "nodes"), strata)
    return Analysis._of(of_panel.dependence(panel, strata, checked_seed(seed)))


def compare_dependence(
    before: Any, after: Any, *, nodes: Names = None, substituted: str | None = None, seed: int = 0
) -> Analysis:
    """Say whether nodes are less coupled in one run ledger than in another, and with what probability.

    `substituted` names the one model, prompt or source that was changed between them. Without it, no cause is named.

    >>> import chainrisk_bayes as cr, pandas as pd
    >>> cells = pd.DataFrame({"a.wrong": [0, 0, 1, 1], "b.wrong": [0, 1, 0, 1]})
    >>> before, after = cells.assign(count=[880, 20, 20, 80]), cells.assign(count=[820, 80, 80, 20])
    >>> cr.compare_dependence(before, after, substituted="the model of b").table["verdict"].tolist()
    ['fell']
    """
    old, new, named = read_ledger(before), read_ledger(after), names_in(nodes, "nodes")
    first = read_panel(old, named)
    second = read_panel(new, list(failure_columns(old, named).values()), called=first.nodes)
    return Analysis._of(substitution.compare_dependence(first, second, substituted, checked_seed(seed)))


def repeats(ledger: Any, *, tries: int | None = None, tasks: int | None = None, seed: int = 0) -> Analysis:
    """Return pass^k, pass@k and what each further try buys, from a run ledger alone.

    The ledger has `outcome`, and either `case` or one column `NODE.attempts`. k goes up to `tries`, by default as far
    as the ledger does. `tasks` is the number of new tasks that the predictive interval is for.

    >>> import chainrisk_bayes as cr
    >>> found = cr.repeats(cr.example_path("tau-repeats.runs.csv"))
    >>> found.table.loc["pass^k", "observed"].round(3).tolist()
    [0.42, 0.273, 0.22, 0.2]
    """
    opened, seed, tasks = read_ledger(ledger), checked_seed(seed), checked_tasks(tasks)
    seen, notes = ledger_tasks(opened)
    found = from_tasks(seen, checked_tries(tries, seen.longest), seed, notes)
    return Analysis._of(repeats_answer(found, f"Repeated tries of the tasks in {opened.name}", tasks, seed))


def compare_fits(results: Mapping[str, Any] | Sequence[Any], *, tries: int | None = None) -> Analysis:
    """Rank results of the same run ledgers by leave-one-out, and warn if those that tie disagree on a top event.

    `results` is a list, or a mapping from names. With `tries`, they are also asked for so many tries of one task.

    >>> import chainrisk_bayes as cr, pandas as pd, warnings
    >>> runs = pd.DataFrame({"outcome": ["correct", "wrong"], "count": [700, 300]})
    >>> priors = {"open": "unknown", "firm": {"mean": 0.2, "weight": 5000}}
    >>> with warnings.catch_warnings(action="ignore"):
    ...     fits = {name: cr.Pipeline(cr.stage("agent", p)).fit(runs, seed=1) for name, p in priors.items()}
    >>> cr.compare_fits(fits).table["verdict"].to_dict()
    {'open': 'best', 'firm': 'worse'}
    """
    listing = list(
        results.values() if isinstance(results, Mapping) else results if isinstance(results, Sequence) else ()
    )
    if len(listing) < 2 or not all(isinstance(result, ResultChecking) for result in listing):
        raise ChainRiskError(
            "compare_fits takes a list or mapping of two or more results, as a pipeline's fit returns."
        )
    names = list(map(str, results)) if isinstance(results, Mapping) else [result.name for result in listing]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, start=1)]
    fits = {name: result._as_fit for name, result in zip(names, listing, strict=True)}
    answer = leave_one_out.compare_fits(fits, None if tries is None else checked_tries(tries, 1))
    alarms = (f"{name}: {alarm}" for name, result in zip(names, listing, strict=True) for alarm in result._alarms)
    return Analysis._of(answer, alarms=tuple(alarms))
