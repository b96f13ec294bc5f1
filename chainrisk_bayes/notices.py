"""All that a result has to tell beside its figures."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

type Severity = Literal["alarm", "warning", "note"]

# Codes are stable, and docs/notices.md gives the cause and the remedy of each.
_CODES: Mapping[Severity, tuple[str, ...]] = {
    # The evidence speaks against the model's figures, or cannot carry them.
    "alarm": (
        "top_event_contradicted",
        "model_refuted",
        "fixed_number_refuted",
        "prior_contradicted",
        "sources_differ",
        "not_settled",
        "too_few_draws",
        "approximation_too_rough",
        "counts_ambiguous",
        "independence_untested",
        "only_flagged_runs",
        "exported_in_doubt",
        "draws_contradicted",
        # Two results compared
        "tasks_missing",
        "pairing_in_doubt",
        "evidence_shared",
        "change_unmeasured",
    ),
    # The result rests on something that the user should check.
    "warning": (
        # The model
        "key_unused",
        "parameter_unused",
        "fact_never_true",
        "shock_hits_nothing",
        "node_isolated",
        "router_bypassed",
        "vote_divided",
        "panel_meant",
        "loops_nested",
        # The ledgers
        "columns_unused",
        "rows_empty",
        "column_empty",
        "blank_unobserved",
        "outcomes_missing",
        "audit_choice_unread",
        "cases_shared",
        "ledger_selective",
        "trials_alike",
        "counts_on_last_attempt",
        "counts_on_fallback",
        "counts_on_median_task",
        "durations_unused",
        "times_unread",
        "runs_repeated",
        "count_empty",
        "looks_grouped",
        "limit_unsettled",
        # Imported traces
        "draft_agent",
        "tools_renamed",
        "runs_partial",
        "runs_unscored",
        "runs_thinned",
        "errors_retried",
        "scored_without_answer",
        "node_untraced",
        # The fit
        "evidence_unused",
        "not_identified",
        "not_informed",
        "not_checked",
        "selected_work",
        "check_inverted",
        "drawn_elsewhere",
        # The computation
        "approximation",
        "past_exact_limit",
        "simulated",
        "simulation_too_short",
        "contributions_approximate",
        # Analyses
        "rests_on_model",
        "left_out",
        "extrapolated",
        "fit_carried",
        "fewer_draws",
        "not_like_for_like",
        "needs_independence",
        "not_proven_optimal",
        "no_clear_leader",
        "faults_injected",
        "in_sample",
        "proposal_in_doubt",
        # Fault trees
        "tree_remark",
        "draws_clipped",
        "point_values",
        "average_higher",
        # Saved results
        "stored_warning",
    ),
    # An assumption or a method.
    "note": (
        "method",
        "numerical_error",
        "spans_unused",
        "scores_unused",
        "tasks_alike",
        "updated",
        "unpaired",
        "blame_attributed",
    ),
}
ALARMS = _CODES["alarm"]
SEVERITIES: Mapping[str, Severity] = {code: severity for severity, codes in _CODES.items() for code in codes}


@dataclass(frozen=True)
class Notice:
    """An alarm, warning or note: one thing to know before relying on a result.

    Results, analyses and imported traces list theirs in `notices`. The manual's page on notices gives the cause and the
    remedy for each code.

    Attributes
    ----------
    code : str
        A stable name, such as ``"model_refuted"``. Programs should match this, since texts change.
    severity : str
        ``"alarm"`` if the figures cannot be relied on, ``"warning"`` if they rest on something to check, or ``"note"``
        for an assumption or a method. A waived alarm keeps its code and becomes a warning.
    text : str
        The message.
    about : tuple of str
        The parameters, nodes, top events or columns that it concerns.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> (found,) = cr.Pipeline(cr.stage("draft", 0.1), parameters={"spare": 0.2}).analyze().notices
    >>> found.code, found.severity, found.about
    ('parameter_unused', 'warning', ('spare',))
    """

    code: str
    severity: Severity
    text: str
    about: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.text


def labelled(label: str, found: Notice) -> Notice:
    """Return a copy whose text starts with a label, to tell the notices of several results apart."""
    return replace(found, text=f"{label}: {found.text}")


def notice(code: str, text: str, about: Iterable[str] = ()) -> Notice:
    """Return a notice with its code's severity."""
    return Notice(code, SEVERITIES[code], text, tuple(about))


def notice_from_json(stored: Mapping[str, Any]) -> Notice:
    return Notice(stored["code"], stored["severity"], stored["text"], tuple(stored["about"]))


def methods(statements: Iterable[str]) -> tuple[Notice, ...]:
    """Return statements of method or assumption as notes."""
    return tuple(notice("method", text) for text in statements)


def gravest_first(notices: Iterable[Notice]) -> tuple[Notice, ...]:
    """Return each notice once: alarms, then warnings, then notes."""
    order = list(_CODES)
    return tuple(sorted(dict.fromkeys(notices), key=lambda found: order.index(found.severity)))


def texts(notices: Iterable[Notice], *severities: Severity) -> list[str]:
    """Return the texts of the notices, or only of those with these severities."""
    return [found.text for found in notices if not severities or found.severity in severities]
