"""From scores and labels to correct and wrong, by a rule that the user gives."""

import operator
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed, suggest
from chainrisk_bayes.ledger.spelling import Vocabulary, fold, is_empty, truth
from chainrisk_bayes.ledger.traces.conventions import RESPONSE
from chainrisk_bayes.ledger.traces.spans import LONGEST_VALUE

ORDERINGS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
EXAMPLES = "'accuracy >= 0.5', 'hallucination < 0.2' or 'match = C'"
# Names under which the formats keep prompts and replies.
CONTENT = r"(^|[._])((input|output|prompt|completion|message|instruction|argument)s?|content)(\.value|\.\d.*)?$"


@dataclass(frozen=True)
class Test:
    """One comparison that correct work passes."""

    score: str
    sign: str
    bound: str

    def passes(self, value: str | None, label: str | None) -> bool | None:
        if is_empty(value) and is_empty(label):
            return None
        bound = _number(self.bound)
        if self.sign not in ORDERINGS:
            if is_empty(label) and bound is None and _number(value) is not None and truth(value) is None:
                raise LedgerError(f"The score {self.score} is the number {value}, which cannot equal {self.bound!r}.")
            fits = any(_equal(found, word) for found in (value, label) if found for word in self.bound.split("|"))
            return fits == (self.sign != "!=")
        if (number := _number(value)) is None or bound is None:
            found = (value or label or "")[:40]
            raise LedgerError(
                f"The score {self.score} holds {found!r}, which is no number. Write '{self.score} = VALUE'."
            )
        return ORDERINGS[self.sign](number, bound)


def _number(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}.get(fold(text))
    return number if isfinite(number) else None


def _equal(found: str, word: str) -> bool:
    return fold(found) == fold(word) or (_number(found) is not None and _number(found) == _number(word))


def read_rule(rule: str) -> list[Test]:
    """Return the tests of a rule such as ``"accuracy >= 0.5 and toxicity < 0.1"``."""
    tests = []
    for part in re.split(r"\s+and\s+", str(rule).strip()):
        if not (found := re.fullmatch(r"([^<>=!]*[^<>=!\s])\s*(>=|<=|==|!=|=|<|>)\s*([^<>=\s][^<>=]*)", part)):
            raise LedgerError(f"The rule {rule!r} must say which scores are correct, as in {EXAMPLES}.")
        tests.append(Test(found[1].strip("'\""), found[2], found[3].strip("'\"")))
        if found[2] in ORDERINGS and _number(tests[-1].bound) is None:
            raise LedgerError(f"The rule {rule!r} compares with {found[3]!r}, which is no number.")
    return tests


class Values:
    """The scores, labels and wanted attributes, each tied to its trace and, where it has one, to its node."""

    def __init__(self, values: pl.DataFrame, spans: pl.DataFrame, tally: Counter[str]) -> None:
        self.tally = tally
        self.names = sorted(set(values["name"].drop_nulls().unique()) - {RESPONSE})
        is_response = pl.col("name") == RESPONSE
        responses = (
            values.filter(is_response).select(response="value", of_trace="trace", of_span="span").unique("response")
        )
        values = values.filter(~is_response & pl.any_horizontal(pl.col("trace", "span", "response").is_not_null()))
        values = values.join(responses, "response", "left", maintain_order="left").select(
            "name", "value", "label", trace=pl.coalesce("of_trace", "trace"), span=pl.coalesce("of_span", "span")
        )
        if values["trace"].has_nulls():
            traces = spans.select("span", of_trace="trace").unique("span")
            values = values.join(traces, "span", "left").with_columns(trace=pl.coalesce("trace", "of_trace"))
        tally["scores that belong to no span here, and are left out"] += values["trace"].null_count()
        self.rows = values.drop_nulls("trace").join(spans, ["trace", "span"], "left")

    def of(self, name: str, node: str | None = None) -> pl.DataFrame:
        """Return a name's rows for each trace: those on the trace or its root, or else those on its last span."""
        if (found := Vocabulary(self.names).find(name)) is None:
            raise LedgerError(f"No score, label or attribute is called {name!r}. {suggest(name, self.names)}")
        rows = self.rows.filter(pl.col("name") == found, pl.any_horizontal(pl.col("value", "label").is_not_null()))
        if node is not None and rows["node"].count():
            rows = rows.filter(pl.col("node") == node)
            if not rows.height:
                raise LedgerError(f"No score called {name!r} is on a span of {node!r}.")
        on_trace = pl.col("span").is_null() | pl.col("is_root").fill_null(False)
        rank = pl.when(on_trace).then(2**63 - 1).otherwise(pl.col("end").fill_null(0))
        return rows.filter(rank == rank.max().over("trace"))

    def verdicts(self, tests: list[Test], node: str | None = None) -> pl.DataFrame:
        """Return `trace` and `correct`, for the traces that have every score in the rule."""
        found = []
        for test in tests:
            rows = self.of(test.score, node)
            cells = rows.select("value", "label").unique()
            passes = pl.Series([test.passes(*cell) for cell in cells.iter_rows()], dtype=pl.Boolean)
            rows = rows.join(cells.with_columns(correct=passes), ["value", "label"], nulls_equal=True)
            if (
                cells.height
                and test.sign not in ORDERINGS
                and passes.n_unique() == 1
                and passes[0] == (test.sign == "!=")
            ):
                seen = listed(cells.select(pl.coalesce("label", "value").str.slice(0, 20)).to_series().sort(), 6)
                self.tally[f"scores {test.score}, of which none is {test.bound!r}: they are {seen}"] += rows.height
            found.append(self._agreed(rows.drop_nulls("correct"), "correct", test.score))
        # To call a run wrong on one score while another is missing would make its being observed depend on the verdict.
        verdicts = pl.concat(found).group_by("trace").agg(pl.col("correct").all(), pl.len())
        return verdicts.filter(pl.col("len") == len(tests)).drop("len")

    def column(self, name: str) -> pl.DataFrame:
        """Return `trace` and `value`, for a name that is to be a column of the ledger."""
        rows = self.of(name).with_columns(value=pl.coalesce("label", "value"))
        if re.search(CONTENT, name.casefold()) or (rows["value"].str.len_chars() > LONGEST_VALUE).any():
            raise LedgerError(f"{name!r} holds prompts, replies or other long text, which a ledger never keeps.")
        return self._agreed(rows, "value", name)

    def _agreed(self, rows: pl.DataFrame, column: str, name: str) -> pl.DataFrame:
        each = rows.select("trace", column).unique().group_by("trace").agg(pl.col(column).first(), pl.len())
        self.tally[f"runs with values of {name} that disagree, so that it is not observed"] += int(
            (each["len"] > 1).sum()
        )
        return each.filter(pl.col("len") == 1).drop("len")
