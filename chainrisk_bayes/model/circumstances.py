"""What a run happens under: the conditions of its task, and the shocks that hit it."""

from dataclasses import dataclass

from chainrisk_bayes.model.chances import Chance, Shares


@dataclass(frozen=True)
class Condition:
    name: str
    levels: tuple[str, ...]
    shares: Shares


@dataclass(frozen=True)
class Shock:
    """A common cause. `affects` holds nodes only, each once."""

    name: str
    probability: Chance
    affects: tuple[str, ...]
    fail: Chance
    detect: Chance
    recover: Chance
    coupling: str = ""
