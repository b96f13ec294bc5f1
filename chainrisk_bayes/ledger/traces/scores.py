"""From scores and labels to correct and wrong, by a rule that the user gives."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from math import ceil, isfinite

import polars as pl

from chainrisk_bayes.errors import LedgerError, described, listed, suggest
from chainrisk_bayes.ledger.decimals import read_numbers
from chainrisk_bayes.ledger.spelling import THOUSANDS_OR_DECIMALS, fold, is_empty, truth
from chainrisk_bayes.ledger.traces.conventions import RESPONSE
from chainrisk_bayes.ledger.traces.selection import shuffled
from chainrisk_bayes.ledger.traces.spans import LONGEST_VALUE

ORDERINGS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# A few runs may well all lie at one end of these, so another word of the same scale is no mistake.
SCALES = ({"0", "1", *TRUTH_VALUES}, {"c", "p", "i", "n"}, {"pass", "fail"})
NEAR_MISS = 0.75  # How alike "godo" and "good" are.
COMPARISON = re.compile(r"(?P<score>[^<>=!]*[^<>=!\s])\s*(?P<sign>>=|<=|==|!=|=|<|>)\s*(?P<bound>[^<>=\s][^<>=]*)")
EXAMPLES = "'accuracy >= 0.5', 'match = C' or 'verdict = ok|good', or several joined by 'and'"
# Names under which the formats keep prompts and replies.
CONTENT = r"(^|[._])((input|output|prompt|completion|message|instruction|argument)s?|content)(\.value|\.\d.*)?$"
AFTER_ALL_SPANS = 2**63 - 1
LIST = r"^\[(.*)\]$"  # How Langfuse's tables hold the values of a score.
PARTLY_SCORED = "runs that fail one score and lack another, left unobserved as often as those that pass it"


@dataclass(frozen=True)
class Comparison:
    """One comparison that correct work passes. The `bound` of an equality may have alternatives, as in ``a|b``."""

    score: str
    sign: str
    bound: str

    @property
    def is_equality(self) -> bool:
        return self.sign not in ORDERINGS

    @property
    def is_negated(self) -> bool:
        return self.sign == "!="

    def passes(self, value: str | None, label: str | None) -> bool | None:
        if is_empty(value) and is_empty(label):
            return None
        if self.is_equality:
            return self._equals(value, label) != self.is_negated
        number = _number(value)
        bound = _number(self.bound)
        if number is None or bound is None:
            shown = (value or label or "")[:40]
            raise LedgerError(
                f"The score {self.score} holds {shown!r}, which is no number. Write '{self.score} = VALUE'."
            )
        return ORDERINGS[self.sign](number, bound)

    def check_words(self, cells: Sequence[tuple[str | None, str | None]]) -> None:
        """Refuse an equality that none of the values and labels in `cells` meets, or that misspells one of them."""
        filled = [cell for cell in cells if not all(map(is_empty, cell))]
        if not self.is_equality or not filled:
            return
        words = self.bound.split("|")
        unnamed = [cell for cell in filled if not self._equals(*cell)]
        for word in words:
            seen = {fold(_meant(word, *cell)) for cell in filled}
            if any(_same(text, word) for text in seen) or any({fold(word), *seen} <= scale for scale in SCALES):
                continue
            if len(unnamed) == len(filled) or _resembles(word, {fold(_meant(word, *cell)) for cell in unnamed}):
                values = sorted({repr(_meant(word, *cell)[:40]) for cell in filled})
                raise LedgerError(
                    f"No score {self.score} has the value {word!r}. Its values are {listed(values)}. Write the rule "
                    f"with those, and join several with a bar, as in '{self.score} {self.sign} ok|good'."
                )

    def _equals(self, value: str | None, label: str | None) -> bool:
        is_bare_number = is_empty(label) and _number(value) is not None and truth(value) is None
        if is_bare_number and _number(self.bound) is None:
            raise LedgerError(f"The score {self.score} is the number {value}, which cannot equal {self.bound!r}.")
        return any(_same(_meant(word, value, label), word) for word in self.bound.split("|"))


# Correct work passes all of a rule's comparisons.
type Rule = Sequence[Comparison]


def _number(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        number = float(text)
    except ValueError:
        return TRUTH_VALUES.get(fold(text))
    return number if isfinite(number) else None


def _meant(word: str, value: str | None, label: str | None) -> str:
    """Return the one of a score's number and label that a rule's word speaks of. The label "no" may well score 1."""
    if not value or not label:
        return value or label or ""
    if _is_numeral(word):
        return label if _is_numeral(label) else value
    return value if fold(word) in ("true", "false") and _number(label) is None else label


def _is_numeral(text: str) -> bool:
    return _number(text) is not None and fold(text) not in TRUTH_VALUES


def _plain_numbers(texts: Sequence[str], what: str, usual_sign: str = "") -> dict[str, str]:
    """Return the texts that are numbers in another notation than Python's, each in that. All share a decimal sign."""
    numbers, unread = read_numbers(pl.Series(texts, dtype=pl.String), usual_sign)
    for text in sorted(unread.drop_nulls()):
        if THOUSANDS_OR_DECIMALS.fullmatch(text.lstrip("+-")):
            raise LedgerError(
                f"{what} holds {text!r}, which could have thousands or decimals. Write numbers as 1200 or 1.2."
            )
    read = zip(texts, numbers, strict=True)
    return {text: str(number) for text, number in read if number is not None and number != _number(text)}


def _same(first: str, second: str) -> bool:
    number = _number(first)
    return fold(first) == fold(second) or (number is not None and number == _number(second))


def _resembles(word: str, values: Collection[str]) -> bool:
    """Whether a rule's word is nearly one of the folded values, or has one in it, as "ok or good" has."""
    has_value = any(part in values for part in re.findall(r"\w+", fold(word)))
    return has_value or (not _is_numeral(word) and bool(get_close_matches(fold(word), values, cutoff=NEAR_MISS)))


def read_rule(rule: str) -> Rule:
    """Read a rule such as ``"accuracy >= 0.5 and toxicity < 0.1"``."""
    if not isinstance(rule, str):
        raise LedgerError(f"`correct` takes a rule as text, not {described(rule)}. Write it as in {EXAMPLES}.")
    comparisons = []
    for part in re.split(r"\s+and\s+", rule.strip(), flags=re.IGNORECASE):
        match = COMPARISON.fullmatch(part)
        if not match:
            raise LedgerError(f"The rule {rule!r} must say which scores are correct, as in {EXAMPLES}.")
        bounds = [word.strip(" '\"") for word in match["bound"].split("|")]
        numbers = _plain_numbers(bounds, f"The rule {rule!r}")
        bound = "|".join(numbers.get(word, word) for word in bounds)
        comparison = Comparison(match["score"].strip("'\""), match["sign"], bound)
        if not comparison.is_equality and _number(comparison.bound) is None:
            raise LedgerError(f"The rule {rule!r} compares with {match['bound']!r}, which is no number.")
        comparisons.append(comparison)
    return comparisons


class Scores:
    """The scores, labels and wanted attributes, each tied to its trace and, where it has one, to its node.

    A value on one of the later `parts` of a run belongs to that run. Those on the traces in `left_out` are dropped.
    `other_names` are those of attributes that were not read.
    """

    def __init__(
        self,
        values: pl.DataFrame,
        spans: pl.DataFrame,
        parts: pl.DataFrame,
        left_out: Collection[str],
        tally: Counter[str],
        other_names: Collection[str],
    ) -> None:
        self._other_names = sorted(other_names)
        self.names = sorted(set(values["name"].drop_nulls().unique()) - {RESPONSE})
        self._tally = tally
        values = _with_traces(_on_spans_of_responses(_last_revisions(values, tally)), spans)
        tally["scores that belong to no span here, and are left out"] += values["trace"].null_count()
        rows = values.drop_nulls("trace").join(spans, ["trace", "span"], "left").join(parts, "trace", "left")
        rows = rows.with_columns(pl.col("part").fill_null(0), trace=pl.coalesce("first", "trace"))
        self._rows = rows.filter(~pl.col("trace").is_in(pl.Series(list(left_out), dtype=pl.String).implode()))

    def count(self, excluded_names: Sequence[str]) -> int:
        return self._rows.filter(~pl.col("name").is_in(excluded_names)).n_unique()

    def verdicts(self, rule: Rule, node: str | None = None) -> pl.DataFrame:
        """Return `trace` and `correct`, for the traces that the rule decides."""
        results = [
            self._compared(comparison, node).with_columns(score=number) for number, comparison in enumerate(rule)
        ]
        runs = (
            pl.concat(results)
            .group_by("trace")
            .agg(pl.col("correct").all(), present="score", failed=pl.col("score").filter(~pl.col("correct")))
        )
        is_complete = pl.col("present").list.len() == len(rule)
        complete = runs.filter(is_complete)
        decided = [complete]
        for (present,), partial in runs.filter(~is_complete).group_by(pl.col("present").list.sort().alias("pattern")):
            failures = partial.filter(~pl.col("correct"))
            kept = _failures_to_keep(partial, complete, present)
            self._tally[PARTLY_SCORED] += failures.height - kept
            decided.append(failures.filter(pl.col("trace").is_in(shuffled(failures["trace"])[:kept])))
        return pl.concat([part.select("trace", "correct") for part in decided])

    def column(self, name: str) -> pl.DataFrame:
        """Return `trace` and `value`, for a name that is to be a column of the ledger."""
        rows = self.words(name)
        if re.search(CONTENT, name.casefold()) or (rows["value"].str.len_chars() > LONGEST_VALUE).any():
            raise LedgerError(f"{name!r} holds prompts, replies or other long text, which a ledger never keeps.")
        return self._unanimous(rows, "value", name)

    def words(self, name: str) -> pl.DataFrame:
        """Return a name's rows, with each one's label, or else its number, as the `value`."""
        return self._final_rows(name).with_columns(value=pl.coalesce("label", "value"))

    def _final_rows(self, name: str, node: str | None = None) -> pl.DataFrame:
        """Return a name's rows for each trace: those on the trace or its root, or else those on its last span."""
        spellings = [known for known in self.names if fold(known) == fold(name)]
        if not spellings:
            advice = suggest(name, [*self.names, *self._other_names])
            raise LedgerError(f"No score, label or attribute is called {name!r}. {advice}")
        is_filled = pl.any_horizontal(pl.col("value", "label").is_not_null())
        rows = self._rows.filter(pl.col("name").is_in(spellings), is_filled)
        if node is not None and rows["node"].count():
            rows = rows.filter(pl.col("node") == node)
            if rows.is_empty():
                raise LedgerError(f"No score called {name!r} is on a span of {node!r}.")
        rows = rows.filter(pl.col("part") == pl.col("part").max().over("trace"))
        is_on_trace = pl.col("span").is_null() | pl.col("is_root").fill_null(False)
        time = pl.when(is_on_trace).then(AFTER_ALL_SPANS).otherwise(pl.col("end").fill_null(0))
        return rows.filter(time == time.max().over("trace"))

    def _compared(self, comparison: Comparison, node: str | None) -> pl.DataFrame:
        rows = _one_value_each(self._final_rows(comparison.score, node))
        rows = _in_plain_numbers(rows, f"The score {comparison.score}")
        cells = rows.select("value", "label").unique()
        passes = [comparison.passes(value, label) for value, label in cells.iter_rows()]
        comparison.check_words(cells.rows())
        judged = cells.with_columns(correct=pl.Series(passes, dtype=pl.Boolean))
        rows = rows.join(judged, ["value", "label"], nulls_equal=True)
        return self._unanimous(rows.drop_nulls("correct"), "correct", comparison.score)

    def _unanimous(self, rows: pl.DataFrame, column: str, name: str) -> pl.DataFrame:
        """Return `trace` and `column`, for the traces whose rows agree in it."""
        traces = rows.select("trace", column).unique().group_by("trace").agg(pl.col(column).first(), pl.len())
        agreed = traces.filter(pl.col("len") == 1).drop("len")
        disputed = traces.height - agreed.height
        self._tally[f"runs with values of {name} that disagree, so that it is not observed"] += disputed
        return agreed


def _failures_to_keep(partial: pl.DataFrame, complete: pl.DataFrame, present: Sequence[int]) -> int:
    """Return how many of the `partial` runs, which have only the scores `present`, are to count as wrong.

    One that fails is wrong, but one that passes is undecided. To keep all that fail would overstate their share, and to
    keep none would lose every failure after which no further judge is asked. So they keep the share of those that pass.
    """
    undecided = int(partial["correct"].sum())
    failures = partial.height - undecided
    if not undecided:
        return failures
    complete_failures = complete.filter(pl.col("failed").list.eval(pl.element().is_in(present)).list.any()).height
    complete_passes = complete.height - complete_failures
    share = complete_passes / (complete_passes + undecided)
    return max(0, ceil(share * (failures + complete_failures)) - complete_failures)


def _one_value_each(rows: pl.DataFrame) -> pl.DataFrame:
    inside = pl.col("value").str.extract(LIST)
    listing = rows.filter(inside.is_not_null()).with_columns(inside.str.split(",")).explode("value")
    listing = listing.with_columns(pl.col("value").str.strip_chars(" \"'"))
    return pl.concat([rows.filter(inside.is_null()), listing])


def _in_plain_numbers(rows: pl.DataFrame, what: str) -> pl.DataFrame:
    """Values from sources with the same usual decimal sign are read together."""
    parts = [rows.clear()]
    for (sign,), part in rows.group_by(pl.col("decimal_sign").fill_null("")):
        numbers = _plain_numbers(part["value"].drop_nulls().unique().to_list(), what, sign)
        parts.append(part.with_columns(pl.col("value").replace(numbers)))
    return pl.concat(parts)


def _last_revisions(values: pl.DataFrame, tally: Counter[str]) -> pl.DataFrame:
    latest = pl.col("updated").max().over("id", "name", "trace", "span")
    current = values.filter(~(pl.col("id").is_not_null() & (pl.col("updated") < latest)).fill_null(False))
    tally["scores that were overwritten later"] += values.height - current.height
    return current


def _on_spans_of_responses(values: pl.DataFrame) -> pl.DataFrame:
    """Return the values that belong to something. One that judges a response goes to the span that gave it."""
    is_response = pl.col("name") == RESPONSE
    responses = values.filter(is_response).select(response="value", its_trace="trace", its_span="span")
    has_owner = pl.any_horizontal(pl.col("trace", "span", "response").is_not_null())
    values = values.filter(~is_response & has_owner)
    values = values.join(responses.unique("response"), "response", "left", maintain_order="left")
    owners = {"trace": pl.coalesce("its_trace", "trace"), "span": pl.coalesce("its_span", "span")}
    return values.select("name", "value", "label", "decimal_sign", **owners)


def _with_traces(values: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Give a value that names only its span the trace of that span."""
    if not values["trace"].has_nulls():
        return values
    traces = spans.select("span", its_trace="trace").unique("span")
    return values.join(traces, "span", "left").with_columns(trace=pl.coalesce("trace", "its_trace"))
