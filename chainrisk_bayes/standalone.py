"""The analyses that start from no single result: arithmetic, ledgers alone, and comparisons."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView
from pathlib import Path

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
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.ledger.reading import LedgerSource, read_ledger, told_apart
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.progress import shows_progress
from chainrisk_bayes.result import Names, Result
from chainrisk_bayes.source_names import given_names
from chainrisk_bayes.storage.opening import open_file
from chainrisk_bayes.study.study import Study

type Fit = Result[Pipeline] | PathLike
type Fits = Fit | Sequence[Fit] | Mapping[str, Fit]


def chain(success: float | Iterable[float], *, steps: int | None = None, target: float | str = 0.9) -> Analysis:
    """Return the end-to-end success rate of independent steps, and what it takes to reach a target.

    Parameters
    ----------
    success
        The success rate of one step, from 0 to 1 or as text such as ``"97%"``; or a list with each step's rate.
    steps
        The number of steps, up to 100,000. It may be left out if `success` is a list.
    target
        The end-to-end rate of *success* that is wanted. In all other calls, a target is a probability of failure. A
        tier keeps its usual meaning, so ``"tier 2"`` is a success rate of 0.9.

    Returns
    -------
    Analysis
        The `table` has `success` and `meets_target` at about a dozen lengths. `details` has ``"The table of nines"``
        and, if there are 2 to 50 of them, the ``"Segments"``. The `figures` are:

        - `success`, `steps` and `target`;
        - `longest_chain`: the most steps that meet the target;
        - `break_even_length` and `even_odds_length`: where success falls to the target, and to one half;
        - `needed_per_step`: the rate at which all the steps together would meet the target;
        - `segments`: the fewest pieces that each meet the target, and the `gates` between them. Both are None if one
          step alone falls short.

    Raises
    ------
    ChainRiskError
        If a rate or the target is out of range, or `steps` is missing or differs from the length of the list.

    Notes
    -----
    Segments that each meet the target still multiply to the same overall rate, unless the gates catch and correct
    errors. For shared causes, retries and checks, build a `Pipeline`.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> figures = cr.chain(0.97, steps=40, target=0.9).figures
    >>> round(figures["success"], 3), figures["longest_chain"], figures["segments"], figures["gates"]
    (0.296, 3, 14, 13)
    """
    rates = list(success) if isinstance(success, Iterator | range | ValuesView) else success
    return as_analysis(arithmetic.chain(rates, steps, target))


@shows_progress
def compare(
    *designs: Designs,
    top: str | None = None,
    margin: Margin | None = None,
    cases: LedgerSource | None = None,
    draws: int = DRAWS,
    seed: int | None = None,
) -> Analysis:
    """Compare designs or versions with a baseline: how each changes the top events, and why.

    With a `margin`, it is a regression gate.

    Parameters
    ----------
    *designs
        Two or more pipelines, results or files of either: one by one, in a list, or in a mapping from names. The first
        is the baseline. In the wrong order, a regression reads as a gain.
    top
        The top event that the causes and the advice are about. The default is the first. It may also follow the designs
        without its keyword.
    margin
        The rise in probability that you can accept. It is a difference, so 0.01 or ``"1%"`` lets 0.1% rise to 1.1%. At
        0, only a version that is clearly better passes. It holds for `top` if that is given, and otherwise for every
        top event. A mapping gives each top event its own.
    cases
        A ledger with the tasks' ids in `case`, so that the tables can show them. A result keeps only their digests.
    draws, seed
        The number of draws and the random seed for a baseline that is a pipeline. A result uses its own.

    Returns
    -------
    Analysis
        The `table` has a row for each top event and design, with `mean`, `low`, `high`, `basis`, a `verdict` if there
        is a target, the `change` from the baseline with `change_low` and `change_high`, and `probability_better`. The
        `figures` are `top`, `baseline`, `best` and, by design, `probability_best`, `targets_not_met` and
        `held_back_by`. `details` has the causes that changed, and any other events that got worse.

        With a `margin`, ``figures["gate"]`` is ``"passed"``, ``"worse"`` or ``"undecided"``, and the table gains
        `gate`, `probability_worse` and `change_by`. Where the change is counted in the ledgers, the table has `before`
        and `after`, and the results' own means move to `details`. ``figures["changes"]`` has a record of each change,
        and ``data["tasks"]`` the tasks that differ.

    Raises
    ------
    ChainRiskError
        If there are fewer than two designs, two have the same name in a mapping, or one is a fault tree. Also if `top`
        is unknown, or a margin is not from 0 to under 1.

    Notes
    -----
    The baseline's targets, losses and workload hold for all designs. The gate does not look at targets.

    If the baseline is a result, another pipeline gets its posterior for every parameter with the same name, prior and
    meaning. Other parameters are drawn from their own priors, with a warning. A design that is itself a result keeps
    its own fit. Results whose ledgers share values of `case` are compared task by task.

    A latency that was learnt from durations carries over too. `select` and `agree` lose their posterior when the number
    of candidates changes, and a group of shares keeps its posterior whole or not at all. A rate that was fitted behind
    a route or fallback is kept, with a warning if it now gets other work. If a row's `basis` is "ledger", the change is
    still between the models, whose figures are in `model_mean`.

    A design with no fit and no `task_variation` of its own gets the baseline's spreads, draw by draw:

    - A step of the baseline differs between tasks if it does there, with any number of attempts. So does a copy that
      shares its `error` or component. Any other new or renamed step differs if any baseline step does, with a warning.
    - A panel with no `spread` gets that of the baseline's panel with its name or one of its members. Any other panel
      gets the widest spread of the baseline's panels, or else that of its tasks. Other members, or another `k`, bring
      the warning `extrapolated`.
    - Setting ``task_variation.spread`` also moves the panels that follow a fixed spread, but not a fitted panel.

    Any other design keeps its own spreads. If it leads while it takes tasks as alike, or a panel's votes as
    independent, and another design does not, a warning says so and the advice chooses none.

    A top event with a deadline or budget is simulated on the same draws. A change in it of under three Monte Carlo
    errors counts as none.

    Between two results, the change is measured as follows:

    - Shared tasks are paired, with no model and without injected runs. The bootstrap adds one imagined task that is
      half worse and half better. To pass, the gate takes that task as wholly worse, and to say "worse", as wholly
      better. Several top events or designs share the 5% of error in "worse". The gate does not pass if all the
      evidence together says "worse".
    - If tasks were tried again because of how they fared, first trials are compared where trials stop at a pass.
      Otherwise the models have to agree with the pairs.
    - With no ids, or under a tenth of the tasks shared, the models are compared. The gate then needs the ledgers' own
      counts to agree, and similar shares of conditions and covariates.
    - The models are also compared if the rows do not show the event, as under a judge, or if fewer than ten do and the
      ledgers measure its causes. With no count to check it, the gate is undecided if it depends on priors, unmeasured
      probabilities, numbers that the models state differently, or untested independence.
    - A `case` that only numbers sorted or unrelated rows is not paired if the ledgers differ in length. Otherwise an
      unpaired comparison of sorted rows has to agree.
    - If one result is an update of the other, or they share a ledger, their latest ledgers of their own are compared.
      If those do not show the event, the gate is undecided, unless the update names what `changed`.
    - Equal rows are the same runs, and pass no gate, if they have the same name or `run`, or repeat trials that differ.
      A log that has grown is recognized by its files, versions, times or first `run` ids. Without those, the baseline's
      runs in it hide part of the change.

    `details` lists up to 50 tasks that changed, and ten more that fared worse. Without `cases`, a task is shown by the
    first 12 digits of its id's SHA-256.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> pipeline = cr.example("second-reviewer")
    >>> cr.compare(pipeline, {"two reviewers": pipeline.add_reviewer("review")}, seed=1).figures["held_back_by"]
    {'two reviewers': 'family blind spot'}
    """
    return as_analysis(compare_designs(designs, top, draws, seed, margin, cases))


@shows_progress
def dependence(ledger: LedgerSource, *, nodes: Names | None = None, by: Names | None = None, seed: int = 0) -> Analysis:
    """Test whether nodes fail independently, from a run ledger alone.

    Parameters
    ----------
    ledger
        A run ledger. A node's failure is its column `defect`, or else `wrong`. Record `defect` for nodes in series,
        which are `wrong` together merely because work flows through them.
    nodes
        From 2 to 100 names of nodes, or of any columns in which yes or 1 is a failure. The default is all nodes with a
        column `defect` or `wrong`.
    by
        One or more columns, such as a task class. The test is repeated in each stratum of their values.
    seed
        The random seed.

    Returns
    -------
    Analysis
        The `table` has a row for each pair: its `runs`, those in which `both` failed, the number `expected` under
        independence, their `ratio` with `low` and `high`, and a `verdict`. That is ``"fail together"``, ``"fail
        apart"``, ``"none shown"``, ``"too few to judge"`` or ``"never observed together"``.

        The `figures` count the `pairs`, and those that `fail_together` and `fail_apart`. For the nodes as a group they
        have `complete_runs`, `all_fail`, `all_fail_expected` and `worth`: the number of independent nodes that would
        all fail as seldom. `details` has each pair's `beta_factor`, `odds_ratio` and `worth`. It also has the
        dependence that remains within the strata and, with three or more nodes, after allowing for task difficulty.

    Raises
    ------
    ChainRiskError
        If the ledger is not a run ledger, a name is unknown, or there are too few or too many nodes.

    Notes
    -----
    Verdicts come from Fisher's exact test at 1% over all pairs together, and intervals from Jeffreys' prior. ``"none
    shown"`` is no proof of independence: `high` says how much dependence the ledger still allows.

    A pair counts the runs in which both nodes ran and were observed, without an injected fault. It needs 20 such runs,
    with 3 failures and 3 successes of each node. Trials of one `case` count for less than a run each. Past 16 nodes or
    1,000 distinct rows, task difficulty is fitted to a random sample.

    Examples
    --------
    >>> import chainrisk_bayes as cr, pandas as pd
    >>> runs = pd.DataFrame({"a.wrong": [0, 0, 1, 1], "b.wrong": [0, 1, 0, 1], "count": [880, 20, 20, 80]})
    >>> cr.dependence(runs).table[["both", "expected", "verdict"]].to_dict("records")
    [{'both': 80, 'expected': 10.0, 'verdict': 'fail together'}]
    """
    strata = checked_names(by, "by")
    panel = read_panel(read_ledger(ledger), checked_names(nodes, "nodes"), strata)
    return as_analysis(of_panel.dependence(panel, strata, checked_seed(seed)))


@shows_progress
def compare_dependence(
    before: LedgerSource,
    after: LedgerSource,
    *,
    nodes: Names | None = None,
    substituted: str | None = None,
    seed: int = 0,
) -> Analysis:
    """Test whether a change made nodes less likely to fail together.

    Dependence is measured by the odds ratio, since the ratio of observed to expected joint failures rises whenever
    errors become rarer.

    Parameters
    ----------
    before, after
        Run ledgers from before and after the change, on the same mix of tasks.
    nodes
        The nodes or columns, as in `dependence`. The default is all nodes of `before`.
    substituted
        The one model, prompt or source that was changed, for the advice to name as the cause.
    seed
        The random seed.

    Returns
    -------
    Analysis
        The `table` has a row for each pair: its odds ratio `before` and `after`, the `factor` between them with `low`
        and `high`, `probability_fell`, and a `verdict`. That is ``"fell"``, ``"rose"`` or ``"undecided"``, unless the
        pair has too few runs. The `figures` count the pairs that `fell` and `rose`. `details` has other measures of
        dependence, before and after.

    Raises
    ------
    ChainRiskError
        If either ledger is not a run ledger or lacks one of the nodes, or there are fewer than two nodes.

    Examples
    --------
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


@shows_progress
def repeats(ledger: LedgerSource, *, tries: int | None = None, tasks: int | None = None, seed: int = 0) -> Analysis:
    """Return pass^k, pass@k and the gain from each further try, from a run ledger alone.

    pass^k is the probability that a task passes all of k tries, and pass@k that it passes at least one. A try passes if
    its outcome is ``correct``. To use your own model, see `Result.repeats`.

    Parameters
    ----------
    ledger
        A run ledger with `outcome`, and either `case` or one column `NODE.attempts`. Tasks may stop at their first
        pass. One that never passed is censored at its last try.
    tries
        The largest k, up to 10,000. The default is the most tries in the ledger, up to 200. Figures beyond the ledger's
        tries get the warning `extrapolated`.
    tasks
        The number of new tasks that `new_low` and `new_high` are for. The default is the number in the ledger.
    seed
        The random seed.

    Returns
    -------
    Analysis
        The `table` has a row for each measure and k: the `observed` share, the fitted `mean`, `low` and `high`, the
        predictive interval `new_low` to `new_high`, and the value if tries were `independent`. The `figures` include
        `tries`, `tries_observed`, `tasks`, and the share of tasks still `unsolved` after all tries, with
        `unsolved_low`, `unsolved_high` and `unsolved_independent`. `details` has the share that each try solves.

    Raises
    ------
    ChainRiskError
        If the ledger lacks those columns or has the outcome ``delivered`` beside stops, or `tries` or `tasks` is out of
        range.

    Notes
    -----
    The model is one stage with an unknown error and task variation, fitted to at most 100,000 tasks drawn at random. If
    the ledger refutes it, easy and hard tasks get an error each. If the ledger refutes that too, the analysis has the
    alarm `model_refuted`.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> found = cr.repeats(cr.example_path("tau-repeats.runs.csv"))
    >>> found.table.loc["pass^k", "observed"].round(3).tolist()
    [0.42, 0.273, 0.22, 0.2]
    """
    return as_analysis(retries.repeats_of_ledger(read_ledger(ledger), tries, tasks, checked_seed(seed)))


@shows_progress
def compare_fits(results: Fits, *more: Fits, tries: int | None = None) -> Analysis:
    """Rank models of the same runs by how well they predict them, in leave-one-out cross-validation.

    Parameters
    ----------
    results, *more
        Two or more results of `Pipeline.fit`, or paths of saved ones: one by one, in a list, or in a mapping from
        names. They have to be fitted to the same runs and columns, though one may use further covariates.
    tries
        Also compare what the models predict for so many tries of one task, up to 10,000.

    Returns
    -------
    Analysis
        The `table` has a row for each model, the best first. `elpd` is its expected log predictive density, with the
        standard error `se`, and `parameters` its effective number of parameters. `behind` is its distance from the
        best, with `behind_se`. `unreliable` counts the runs or cases with a Pareto k over 0.7. The `verdict` is
        ``"best"``, ``"as good"`` or ``"worse"``.

        The `figures` name the `best` model and those `as_good`, and list their `disagreements` on a top event or on
        `tries`. ``details["What each model answers"]`` has those predictions.

    Raises
    ------
    ChainRiskError
        If there are fewer than two results, or they were not fitted to the same run ledgers. Also if one comes from
        `update`, or there are over 100,000 distinct runs or cases.

    Notes
    -----
    One run is left out at a time, or all the trials of one `case`. A model is ``"worse"`` if it is behind the best by
    over two standard errors and by over 4. For an agent, its moves between tools count as well as the outcomes.

    Examples
    --------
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
    studies = {name: study for name, (_, study) in zip(names, named, strict=True)}
    return as_analysis(fit_comparison.compare_fits(studies, tries))


def _with_names(fits: Fits) -> list[tuple[str, Study]]:
    if isinstance(fits, Mapping):
        return list(zip(given_names(fits), map(_study_of, fits.values()), strict=True))
    named = []
    for given in fits if isinstance(fits, list | tuple) else [fits]:
        study = _study_of(given)
        named.append((Path(given).stem if isinstance(given, str | os.PathLike) else study.name, study))
    return named


def _study_of(given: object) -> Study:
    if isinstance(given, Result):
        return given.study
    if not isinstance(given, str | os.PathLike):
        raise ChainRiskError(f"compare_fits takes results of a pipeline's fit, or their files, not {described(given)}.")
    opened = open_file(given)
    if not isinstance(opened, Study):
        raise ChainRiskError(f"{given} holds no result of a pipeline. Fit a pipeline, and give or save its result.")
    return opened
