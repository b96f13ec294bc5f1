"""What the study of a pipeline and that of a fault tree have in common: top events, notices and verdicts."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Concatenate, cast

import numpy as np

from chainrisk_bayes.arguments import one_top
from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.convergence import Mixing
from chainrisk_bayes.inference.periods import NO_HISTORY, History
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.notices import ALARMS, Notice, gravest_first, notice
from chainrisk_bayes.study.checks.frequencies import Frequency
from chainrisk_bayes.study.checks.own_counts import OwnCount
from chainrisk_bayes.study.contributions import Contributions
from chainrisk_bayes.study.earlier import counting
from chainrisk_bayes.study.estimates import estimate
from chainrisk_bayes.study.variation import Variation
from chainrisk_bayes.study.verdicts import Accuracy, Verdict, chance_met, stated_chance_met, verdict
from chainrisk_bayes.wording import counted, joined

_ELSEWHERE = "draws made elsewhere"
_FEWEST_DRAWS = 40
_FEWEST_DRAWS_FOR_MIXING = 2000
# These alarms name the parameter that is wrong, and so explain the counts that it throws off.
OF_PARAMETERS = ("fixed_number_refuted", "prior_contradicted")
# These bear only on the top events that they name, or that rest on a parameter that they name. Others bear on all.
ALARMS_ON_NAMES = (
    *OF_PARAMETERS,
    "not_settled",
    "approximation_too_rough",
    "counts_ambiguous",
    "independence_untested",
)


@dataclass(frozen=True, eq=False)
class TopChance:
    """Draws of a top event's chance. `errors` are those of its computation, as the summary names them.

    The ends of its interval may lie up to `reach` beyond those of the draws.
    """

    draws: np.ndarray
    definition: str
    target: float | None = None
    errors: Mapping[str, float] = field(default_factory=dict)
    reach: float = 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class TopEstimate(TopChance):
    """A top event's chance, judged against its target if it has one. `draws` are always the model's.

    Under `alarms` that bear on it, the headline is the ledger's own count, if there is one that `may_stand`.
    `waived` are the alarms that would bear on it but for a waiver. `in_time` says why a chance that changes with
    time is undecided.
    """

    alarms: tuple[Notice, ...] = ()
    waived: tuple[Notice, ...] = ()
    own_count: OwnCount | None = None
    may_stand: bool = True
    drawn_elsewhere: bool = False
    verdict: Verdict | None = None
    probability_met: float | None = None
    in_time: str = ""

    @property
    def counted(self) -> Frequency | None:
        """The ledger's figure, if the headline rests on that."""
        return self.own_count.standing if self.alarms and self.own_count and self.may_stand else None

    @property
    def basis(self) -> str:
        return "ledger" if self.counted else "model"

    @property
    def under_waiver(self) -> bool:
        """Whether only a waiver lets the model's word count."""
        return bool(self.waived) and not self.alarms

    @property
    def headline(self) -> np.ndarray:
        """Draws of the figure that the verdict rests on."""
        return self.counted.draws if self.counted else self.draws

    @property
    def figures(self) -> Mapping[str, float]:
        """The headline's mean, sd, low and high."""
        return self.counted.figures if self.counted else self.model_figures

    @property
    def model_figures(self) -> Mapping[str, float]:
        figures = estimate(self.draws)
        if self.reach > figures["high"] - figures["low"]:
            figures["sd"] = math.nan
        if not self.reach:
            return figures
        return figures | {"low": max(figures["low"] - self.reach, 0.0), "high": min(figures["high"] + self.reach, 1.0)}

    @property
    def reason(self) -> str:
        """Why the headline is not the model's, why the model's gives no verdict, or which waiver it needs for one."""
        return joined(self._doubt_in_words(), self.in_time)

    def _doubt_in_words(self) -> str:
        if not self.alarms:
            return self._waiver_in_words() if self.waived else ""
        codes = listed(dict.fromkeys(alarm.code for alarm in self.alarms))
        doubt = f"The model's figure is in doubt ({codes})"
        if self.own_count is None:
            return f"{doubt}, and no ledger counts this event."
        if not self.may_stand:
            return f"{doubt}. It stands as release 0.1.0 saved it: fit again for the ledger's own verdict."
        reason = f"{doubt}, so this is the ledger's own count, of {runs_behind(self.own_count.standing)}."
        if self.drawn_elsewhere:
            reason += " Evidence that was added elsewhere is not in it, and may be worse."
        elif not self.own_count.complete:
            reason += " A source that differs has no count of its own, and may be worse."
        return reason

    def _waiver_in_words(self) -> str:
        codes = listed(dict.fromkeys(alarm.code for alarm in self.waived))
        subject = "verdict" if self.verdict else "figure"
        return f"The {subject} is the model's only under a waiver of the alarm {codes}."


def runs_behind(count: Frequency) -> str:
    """Return the number of runs in a ledger's count, with their source unless they are all the runs."""
    runs = counted(count.runs, "run")
    if count.open_runs:
        runs += f", weighted to all {count.runs + count.open_runs:,}"
    return f"{runs} ({count.source})" if count.source else runs


def weighted_counts(tops: Mapping[str, TopEstimate]) -> list[str]:
    """Say of each count that only some runs settle that its rate is no plain share of those."""
    counts = {name: top.own_count.standing for name, top in tops.items() if top.own_count}
    return [f"{name} is settled by {runs_behind(count)}." for name, count in counts.items() if count.open_runs]


class BaseStudy(ABC):
    """Draws of some parameters, the evidence behind them, and all that follows for the top events.

    Nothing changes a study. What is costly is worked out when it is first asked for, and then kept.
    """

    def __init__(
        self,
        name: str,
        parameters: Mapping[str, Parameter],
        posterior: Posterior,
        evidence: Sequence[Evidence],
        history: History = NO_HISTORY,
    ) -> None:
        self.name = name
        self.parameters = parameters
        self.posterior = posterior
        self.evidence = tuple(evidence)
        self.history = history  # The evidence from before its last update.
        self.kept: dict[Hashable, object] = {}

    def __getstate__(self) -> dict[str, object]:
        """Diagrams and kernels' buffers cannot be pickled, and are made again."""
        return vars(self) | {"kept": {}}

    # What each kind of study says for itself

    @property
    @abstractmethod
    def top_names(self) -> list[str]: ...

    @abstractmethod
    def chance(self, top: str) -> TopChance: ...

    @abstractmethod
    def accuracy(self, top: str) -> Accuracy: ...

    @abstractmethod
    def rests_on(self, top: str) -> list[str]:
        """Return the parameters that a top event's chance may depend on."""

    @abstractmethod
    def has_causes(self, top: str) -> bool:
        """Return whether a top event has contributions and a fault tree."""

    @abstractmethod
    def components(self) -> Mapping[str, str]:
        """Return the row of each initiator in the contributions by component, if that is not its own."""

    @abstractmethod
    def _split(self, top: str) -> Contributions: ...

    @abstractmethod
    def _findings(self) -> list[Notice]:
        """Return the notices of the fit, and of the checks on its evidence and computation. Any may be an alarm."""

    @abstractmethod
    def _remarks(self) -> list[Notice]:
        """Return the notices about the subject. None is an alarm, so no verdict has to wait for them."""

    @abstractmethod
    def prior_in_words(self, name: str) -> str: ...

    def own_count(self, top: str) -> OwnCount | None:
        """Return how often the ledgers themselves show a top event, if they settle it."""
        return None

    def needs_independence(self, top: str, target: float) -> bool:
        """Return whether the model meets a target only through independence that nothing has tested."""
        return False

    def is_waived(self, code: str, top: str) -> bool:
        return self._waived(notice(code, "", [top])).severity != "alarm"

    def rests_on_independence(self, top: str, target: float) -> bool:
        """Return whether a target is undecided only since it `needs_independence`, and no waiver accepts that."""
        if self.doubts_on_fit(top) or self.is_waived("independence_untested", top):
            return False
        return self.needs_independence(top, target)

    def _waived(self, found: Notice) -> Notice:
        return found

    @property
    def outcomes(self) -> Mapping[str, np.ndarray]:
        return {}

    @property
    def variation(self) -> Variation:
        return Variation()

    @property
    def scopes(self) -> Mapping[str, str]:
        """What work each parameter holds for, where that is not all of it."""
        return {}

    # The draws

    @property
    def table(self) -> np.ndarray:
        """A row of draws for each parameter."""
        return self.posterior.table

    @property
    def draws(self) -> int:
        return self.table.shape[1]

    @property
    def seed(self) -> int:
        return self.posterior.seed

    @property
    def ledger_names(self) -> list[str]:
        """The ledgers behind the draws, which may have been fitted to another design. With none, they are priors."""
        earlier = [source.name for source in counting(self.history)]
        names = [*(ledger.source for ledger in self.evidence), *earlier] or self.posterior.carried_from
        if self.posterior.drawn_elsewhere and _ELSEWHERE not in names:
            return [*names, _ELSEWHERE]
        return names

    def source(self, name: str) -> str:
        """Return the kind of evidence that measured a parameter, or else its prior's own source."""
        if name in self.posterior.unmeasured:
            return self.parameters[name].source
        return self.posterior.informed.get(name, self.parameters[name].source)

    def one_top(self, top: str | None) -> str:
        return one_top(top, self.top_names)

    # Notices

    @cached_property
    def _before_waivers(self) -> list[Notice]:
        notices = self._findings()
        if self.draws < _FEWEST_DRAWS and any(parameter.uncertain for parameter in self.parameters.values()):
            text = f"Under {_FEWEST_DRAWS} draws are too few for an interval or a verdict."
            notices.append(notice("too_few_draws", text))
        return notices

    @cached_property
    def notices_of_fit(self) -> tuple[Notice, ...]:
        return tuple(map(self._waived, self._before_waivers))

    def waived_on(self, top: str) -> list[Notice]:
        """Return the warnings that would be alarms on a top event but for a waiver."""
        alarms = [found for found in self._before_waivers if found.code in ALARMS and self._bears_on(found, top, ())]
        return [found for found in map(self._waived, alarms) if found.severity != "alarm"]

    @cached_property
    def alarms(self) -> tuple[Notice, ...]:
        """The notices that put figures in doubt, and so go wherever any figure is shown."""
        return gravest_first(found for found in self.notices_of_fit if found.severity == "alarm")

    @cached_property
    def notices(self) -> tuple[Notice, ...]:
        """All that there is to tell, the gravest first, whatever has been asked of the study."""
        return gravest_first([*self.notices_of_fit, *self._remarks()])

    def alarms_on(self, top: str, replaced: Collection[str] = ()) -> list[Notice]:
        """Return the alarms that bear on a top event, when the `replaced` parameters are given other values."""
        return [alarm for alarm in self.alarms if self._bears_on(alarm, top, replaced)]

    def doubts_on_fit(self, top: str, replaced: Collection[str] = ()) -> list[Notice]:
        """Return the alarms on a top event that hold at other values too. Independence is tested anew at each."""
        return [alarm for alarm in self.alarms_on(top, replaced) if alarm.code != "independence_untested"]

    def _bears_on(self, alarm: Notice, top: str, replaced: Collection[str]) -> bool:
        if alarm.code == "top_event_contradicted":
            (other,) = alarm.about
            if other == top or other not in self.top_names:
                return True
            # What is wrong with one top event's model may be wrong with any that shares a parameter with it.
            return not set(self.rests_on(top)).isdisjoint(self.rests_on(other))
        if alarm.code not in ALARMS_ON_NAMES or not alarm.about:
            return True
        doubted = set(alarm.about).difference(replaced)
        if doubted and alarm.code in OF_PARAMETERS:
            doubted.update(self.posterior.sampled)  # A wrong number may have pushed all that was sampled beside it.
        used = {top, *self.rests_on(top)}.difference(replaced)
        return not used.isdisjoint(doubted)

    # Verdicts

    def standing_count(self, top: str) -> OwnCount | None:
        """Return the ledger's own count, if the verdict and the headline rest on it."""
        if self.posterior.keeps_figures or not self.alarms_on(top):
            return None
        return self.own_count(top)

    def verdict(self, top: str, target: float | None) -> Verdict | None:
        """Return the verdict on the system as it is, against any target."""
        if target is None:
            return None
        alarms = self.alarms_on(top)
        own = self.standing_count(top)
        word = verdict(self.chance(top).draws, target, self.accuracy(top), alarms, own.standing.draws if own else None)
        if word != "met":
            return word
        if own:
            return word if own.complete else "undecided"
        # A top event's own target has raised the alarm by now. Any other has to pass the same test.
        return "undecided" if self.rests_on_independence(top, target) else word

    def chance_of_meeting(self, top: str, target: float) -> float | None:
        """Return the probability behind a verdict, unless neither the model nor the ledger can give one."""
        if not self.alarms_on(top):
            if self.rests_on_independence(top, target):
                return None
            return stated_chance_met(self.chance(top).draws, target, self.accuracy(top))
        own = self.standing_count(top)
        return chance_met(own.standing.draws, target) if own and own.complete else None

    def verdict_if(
        self,
        top: str,
        draws: np.ndarray,
        accuracy: Accuracy,
        target: float | None,
        replaced: Collection[str],
        needs_independence: Callable[[float], bool],
    ) -> Verdict | None:
        """Return the verdict on draws with other values of some parameters. No ledger has counted that system.

        `needs_independence` tells whether that system meets a target only through independence that nothing has tested.
        """
        if target is None:
            return None
        word = verdict(draws, target, accuracy, self.doubts_on_fit(top, replaced))
        if word != "met" or self.is_waived("independence_untested", top):
            return word
        return "undecided" if needs_independence(target) else word

    @cached_property
    def tops(self) -> Mapping[str, TopEstimate]:
        return {name: self.judged(name) for name in self.top_names}

    def judged(self, top: str) -> TopEstimate:
        chance = self.chance(top)
        return TopEstimate(
            **vars(chance),
            alarms=tuple(self.alarms_on(top)),
            waived=tuple(self.waived_on(top)),
            own_count=self.own_count(top),
            may_stand=not self.posterior.keeps_figures,
            drawn_elsewhere=self.posterior.drawn_elsewhere,
            verdict=self.verdict(top, chance.target),
            probability_met=None if chance.target is None else self.chance_of_meeting(top, chance.target),
        )

    # Contributions

    def contributions(self, top: str) -> Contributions:
        """Return each initiator's part of a top event's chance. Its notices concern the parts alone."""
        key = ("contributions", top)
        if key not in self.kept:
            self.kept[key] = self._with_mixing(top, self._split(top))
        return cast(Contributions, self.kept[key])

    def _with_mixing(self, top: str, causes: Contributions) -> Contributions:
        """Chains can agree on a top event and not on its parts."""
        has_all_draws = len(causes.positions) == self.draws
        can_tell = has_all_draws and self.draws >= _FEWEST_DRAWS_FOR_MIXING and self.posterior.chains > 1
        if not (self.posterior.sampled and can_tell):
            return causes
        parts = {f"the contribution of {name} to {top}": part for name, part in causes.parts.items()}
        alarms = Mixing.of(parts, self.posterior.chains).notices("Take more draws.")
        return replace(causes, notices=(*alarms, *causes.notices))


def kept_with_study[S: BaseStudy, **P, T](function: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """Keep a function's value for as long as the study that is its first argument."""

    @functools.wraps(function)
    def kept(study: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (function, args, *kwargs.items())
        if key not in study.kept:
            study.kept[key] = function(study, *args, **kwargs)
        return cast(T, study.kept[key])

    return kept
