"""The analyses that start from no single result: arithmetic, ledgers alone, and comparisons."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView

from chainrisk_bayes.analyses import Analysis, as_analysis
from chainrisk_bayes.analysis.checking import dependence as of_panel
from chainrisk_bayes.analysis.checking import fit_comparison, retries, substitution
from chainrisk_bayes.analysis.checking.options import checked_names
from chainrisk_bayes.analysis.checking.panel import failure_columns, read_panel
from chainrisk_bayes.analysis.decisions import chain as arithmetic
from chainrisk_bayes.analysis.decisions.designs import Designs, compare_designs
from chainrisk_bayes.analysis.decisions.regression.gating import Margin
from chainrisk_bayes.arguments import DRAWS, checked_seed
from chainrisk_bayes.errors import ChainRiskError, described
from chainrisk_bayes.ledger.reading import LedgerSource, read_ledger, told_apart
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.result import Names, Result
from chainrisk_bayes.source_names import given_names

type Fits = Result[Pipeline] | Sequence[Result[Pipeline]] | Mapping[str, Result[Pipeline]]


def chain(success: float | Iterable[float], *, steps: int | None = None, target: float | str = 0.9) -> Analysis:
    """Return the end-to-end success of independent steps, and what it takes to reach a `target` of success.

    `success` is the rate of each of `steps` steps, or a list of rates. The `figures` hold the longest chain that meets
    the target, the rate that each step would need, and the fewest gates that keep every segment at the target.

    >>> import chainrisk_bayes as cr
    >>> figures = cr.chain(0.97, steps=40, target=0.9).figures
    >>> round(figures["success"], 3), figures["longest_chain"], figures["segments"], figures["gates"]
    (0.296, 3, 14, 13)
    """
    rates = list(success) if isinstance(success, Iterator | range | ValuesView) else success
    return as_analysis(arithmetic.chain(rates, steps, target))


def compare(
    *designs: Designs,
    top: str | None = None,
    margin: Margin | None = None,
    cases: LedgerSource | None = None,
    draws: int = DRAWS,
    seed: int | None = None,
) -> Analysis:
    """Return how each design differs from the first on the same draws, why, and what it makes worse.

    A design is a pipeline, a result or a file of one; a mapping gives several with their names. If the first is a
    result, its posterior goes to every parameter that another pipeline has with the same name, prior and meaning.
    Otherwise it is analysed with `draws` and `seed`. The causes and the advice are about `top`, or the first top event.
    `top` may also follow the designs, as it does in other calls.

    Results whose ledgers share values of `case` are compared task by task. With a `margin`, the rise in a chance that
    is acceptable, `figures["gate"]` is ``passed``, ``worse`` or ``undecided``. It is for `top`, or else for every top
    event; a mapping gives each its own. `cases` is a ledger with the tasks' ids, of which results keep only digests.

    >>> import chainrisk_bayes as cr
    >>> pipeline = cr.example("second-reviewer")
    >>> cr.compare(pipeline, {"two reviewers": pipeline.add_reviewer("review")}, seed=1).figures["held_back_by"]
    {'two reviewers': 'family blind spot'}
    """
    return as_analysis(compare_designs(designs, top, draws, seed, margin, cases))


def dependence(ledger: LedgerSource, *, nodes: Names | None = None, by: Names | None = None, seed: int = 0) -> Analysis:
    """Test whether nodes fail independently in a run ledger, and whether strata or difficulty explain it if not.

    `nodes` are names of nodes, or of columns in which yes or 1 is a failure; by default, all with a column `defect` or
    `wrong`. `by` names the columns whose values make the strata.

    >>> import chainrisk_bayes as cr, pandas as pd
    >>> runs = pd.DataFrame({"a.wrong": [0, 0, 1, 1], "b.wrong": [0, 1, 0, 1], "count": [880, 20, 20, 80]})
    >>> cr.dependence(runs).table[["both", "expected", "verdict"]].to_dict("records")
    [{'both': 80, 'expected': 10.0, 'verdict': 'fail together'}]
    """
    strata = checked_names(by, "by")
    panel = read_panel(read_ledger(ledger), checked_names(nodes, "nodes"), strata)
    return as_analysis(of_panel.dependence(panel, strata, checked_seed(seed)))


def compare_dependence(
    before: LedgerSource,
    after: LedgerSource,
    *,
    nodes: Names | None = None,
    substituted: str | None = None,
    seed: int = 0,
) -> Analysis:
    """Say whether nodes are less coupled in one run ledger than in another, and with what probability.

    `substituted` names the one model, prompt or source that was changed between them. Without it, no cause is named.

    >>> import chainrisk_bayes as cr, pandas as pd
    >>> cells = pd.DataFrame({"a.wrong": [0, 0, 1, 1], "b.wrong": [0, 1, 0, 1]})
    >>> before, after = cells.assign(count=[880, 20, 20, 80]), cells.assign(count=[820, 80, 80, 20])
    >>> cr.compare_dependence(before, after, substituted="the model of b").table["verdict"].tolist()
    ['fell']
    """
    earlier, later = told_apart([read_ledger(before), read_ledger(after)])
    named = checked_names(nodes, "nodes")
    first = read_panel(earlier, named)
    second = read_panel(later, list(failure_columns(earlier, named).values()), called=first.nodes)
    return as_analysis(substitution.compare_dependence(first, second, substituted, checked_seed(seed)))


def repeats(ledger: LedgerSource, *, tries: int | None = None, tasks: int | None = None, seed: int = 0) -> Analysis:
    """Return pass^k, pass@k and what each further try buys, from a run ledger alone.

    The ledger has `outcome`, and either `case` or one column `NODE.attempts`. k goes up to `tries`, by default as far
    as the ledger does. `tasks` is the number of new tasks that the predictive interval is for.

    >>> import chainrisk_bayes as cr
    >>> found = cr.repeats(cr.example_path("tau-repeats.runs.csv"))
    >>> found.table.loc["pass^k", "observed"].round(3).tolist()
    [0.42, 0.273, 0.22, 0.2]
    """
    return as_analysis(retries.repeats_of_ledger(read_ledger(ledger), tries, tasks, checked_seed(seed)))


def compare_fits(results: Fits, *more: Fits, tries: int | None = None) -> Analysis:
    """Rank results of the same run ledgers by leave-one-out, and warn if those that tie disagree on a top event.

    They come one by one, in a list, or in a mapping from names. With `tries`, they are also asked for so many
    tries of one task.

    >>> import chainrisk_bayes as cr, pandas as pd, warnings
    >>> runs = pd.DataFrame({"outcome": ["correct", "wrong"], "count": [700, 300]})
    >>> priors = {"open": "unknown", "firm": {"mean": 0.2, "weight": 5000}}
    >>> with warnings.catch_warnings(action="ignore"):
    ...     fits = {name: cr.Pipeline(cr.stage("agent", p)).fit(runs, seed=1) for name, p in priors.items()}
    >>> cr.compare_fits(fits).table["verdict"].to_dict()
    {'open': 'best', 'firm': 'worse'}
    """
    named = [pair for entry in (results, *more) for pair in _with_names(entry)]
    if len(named) < 2:
        raise ChainRiskError(f"compare_fits needs at least two results, not {len(named)}.")
    names = [name for name, _ in named]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, start=1)]
    studies = {name: result.study for name, (_, result) in zip(names, named, strict=True)}
    return as_analysis(fit_comparison.compare_fits(studies, tries))


def _with_names(fits: Fits) -> list[tuple[str, Result[Pipeline]]]:
    if isinstance(fits, Mapping):
        return list(zip(given_names(fits), map(_checked_fit, fits.values()), strict=True))
    results = map(_checked_fit, fits if isinstance(fits, list | tuple) else [fits])
    return [(result.name, result) for result in results]


def _checked_fit(given: object) -> Result[Pipeline]:
    if not isinstance(given, Result):
        raise ChainRiskError(
            f"compare_fits takes results of a pipeline's fit, not {described(given)}. Open a saved one with load(path)."
        )
    return given
