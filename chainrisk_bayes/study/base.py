"""What the study of a pipeline and that of a fault tree have in common: top events, notices and verdicts."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Concatenate, cast

import numpy as np

from chainrisk_bayes.arguments import one_top
from chainrisk_bayes.inference.convergence import Mixing
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.notices import Notice, gravest_first, notice
from chainrisk_bayes.study.contributions import Contributions
from chainrisk_bayes.study.verdicts import Accuracy, Verdict, chance_met, verdict

_FEWEST_DRAWS = 40
_FEWEST_DRAWS_FOR_MIXING = 2000
_ALARMS_ON_VERDICTS = ("fixed_number_refuted", "not_settled", "too_few_draws")


@dataclass(frozen=True, eq=False)
class TopChance:
    """Draws of a top event's chance. `errors` are those of its computation, as the summary names them."""

    draws: np.ndarray
    definition: str
    target: float | None = None
    errors: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TopEstimate(TopChance):
    """A top event's chance, judged against its target if it has one."""

    probability_met: float | None = None
    verdict: Verdict | None = None


class BaseStudy(ABC):
    """Draws of some parameters, the evidence behind them, and all that follows for the top events.

    Nothing changes a study. What is costly is worked out when it is first asked for, and then kept.
    """

    def __init__(
        self, name: str, parameters: Mapping[str, Parameter], posterior: Posterior, evidence: Sequence[Evidence]
    ) -> None:
        self.name = name
        self.parameters = parameters
        self.posterior = posterior
        self.evidence = tuple(evidence)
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
    def _split(self, top: str) -> Contributions: ...

    @abstractmethod
    def _findings(self) -> list[Notice]:
        """Return the notices of the checks on the evidence and on the computation. Any of them may be an alarm."""

    @abstractmethod
    def _remarks(self) -> list[Notice]:
        """Return the notices about the subject. None is an alarm, so no verdict has to wait for them."""

    @abstractmethod
    def prior_in_words(self, name: str) -> str: ...

    @property
    def outcomes(self) -> Mapping[str, np.ndarray]:
        return {}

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

    def source(self, name: str) -> str:
        """Return the kind of evidence that moved a parameter, or else its prior's own source."""
        return self.posterior.informed.get(name, self.parameters[name].source)

    def one_top(self, top: str | None) -> str:
        return one_top(top, self.top_names)

    # Notices

    @cached_property
    def _notices_of_fit(self) -> tuple[Notice, ...]:
        notices = [*self.posterior.notices, *self._findings()]
        if self.draws < _FEWEST_DRAWS and any(parameter.uncertain for parameter in self.parameters.values()):
            text = f"Under {_FEWEST_DRAWS} draws are too few for an interval or a verdict."
            notices.append(notice("too_few_draws", text))
        return tuple(notices)

    @cached_property
    def alarms(self) -> tuple[Notice, ...]:
        """The notices that put figures in doubt, and so go wherever any figure is shown."""
        return gravest_first(found for found in self._notices_of_fit if found.severity == "alarm")

    @cached_property
    def notices(self) -> tuple[Notice, ...]:
        """All that there is to tell, the gravest first, whatever has been asked of the study."""
        return gravest_first([*self._notices_of_fit, *self._remarks()])

    def alarms_on(self, top: str, replaced: Collection[str] = ()) -> list[Notice]:
        """Return the alarms that bear on a top event, when the `replaced` parameters are given other values."""
        return [alarm for alarm in self.alarms if self._bears_on(alarm, top, replaced)]

    def _bears_on(self, alarm: Notice, top: str, replaced: Collection[str]) -> bool:
        if alarm.code not in _ALARMS_ON_VERDICTS:
            return False
        if not alarm.about:
            return True
        doubted = set(alarm.about).difference(replaced)
        if doubted and alarm.code == "fixed_number_refuted":
            doubted.update(self.posterior.sampled)  # A wrong number may have pushed all that was sampled beside it.
        used = {top, *self.rests_on(top)}.difference(replaced)
        return not used.isdisjoint(doubted)

    # Verdicts

    def verdict(
        self, top: str, draws: np.ndarray, target: float | None, replaced: Collection[str] = ()
    ) -> Verdict | None:
        """Return the verdict on draws of a top event: its own, or those with other values of the `replaced`."""
        if target is None:
            return None
        return verdict(draws, target, self.accuracy(top), self.alarms_on(top, replaced))

    @cached_property
    def tops(self) -> Mapping[str, TopEstimate]:
        return {name: self._judged(name) for name in self.top_names}

    def _judged(self, top: str) -> TopEstimate:
        chance = self.chance(top)
        if chance.target is None:
            return TopEstimate(**vars(chance))
        return TopEstimate(
            **vars(chance),
            probability_met=chance_met(chance.draws, chance.target),
            verdict=self.verdict(top, chance.draws, chance.target),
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
        alarms = Mixing.of(parts, self.posterior.chains).notices()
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
