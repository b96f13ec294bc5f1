"""A model's waivers turn the alarms that they name into warnings."""

from dataclasses import replace

from chainrisk_bayes.model.description import Model, Waiver
from chainrisk_bayes.notices import Notice


def is_waived(model: Model, alarm: Notice) -> bool:
    return bool(_covering(model, alarm))


def waived(model: Model, found: Notice) -> Notice:
    """Return the notice as it stands under the model's waivers."""
    waivers = _covering(model, found)
    if not waivers:
        return found
    reasons = " ".join(dict.fromkeys(waiver.reason for waiver in waivers))
    return replace(found, severity="warning", text=f"{found.text} This alarm is waived: {reasons}")


def _covering(model: Model, alarm: Notice) -> list[Waiver]:
    """A waiver with `at` holds only for an alarm that is about nothing but waived nodes and their parameters."""
    waivers = [waiver for waiver in model.waivers if waiver.finding == alarm.code and alarm.severity == "alarm"]
    everywhere = [waiver for waiver in waivers if waiver.at is None]
    if everywhere or not alarm.about:
        return everywhere
    by_name = {name: [waiver for waiver in waivers if _is_at(name, str(waiver.at))] for name in alarm.about}
    return [waiver for found in by_name.values() for waiver in found] if all(by_name.values()) else []


def _is_at(name: str, node: str) -> bool:
    return name == node or name.startswith(f"{node}.")
