"""Brings the header of a saved result, and those of its ledgers, from any released format to the present one."""

import json
import re
from collections.abc import Mapping, Sequence

from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.evidence import case_digests
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.plain_json import JsonObject
from chainrisk_bayes.source_names import by_source_name, source_names

RESULT_FORMAT = 2

# Format 1 holds its notices as bare texts. These are the fixed words by which release 0.1.0 wrote each kind.
_ALARMS_OF_FORMAT_1 = {
    "No ledger moves a fixed number": "fixed_number_refuted",
    "The ledger refutes this model": "model_refuted",
    "The fit pools values of": "sources_differ",
    "values of `case` stand in several ledgers": "cases_shared",
    "while another ledger does not say": "ledger_selective",
    "were read as not observed": "blank_unobserved",
    "The likelihood integrates": "approximation_too_rough",
    "Relative error at most": "approximation_too_rough",
    "too few for an interval": "too_few_draws",
}
_WARNINGS_OF_FORMAT_1 = {
    "The ledger contradicts the prior of": "prior_contradicted",
    "Its deviate is too narrow": "prior_contradicted",
    "so that evidence goes unused": "evidence_unused",
    "it fixes only a combination of them": "not_identified",
    "The ledger left": "not_informed",
    "columns that were not used": "columns_unused",
}
_CONTRADICTED_PRIOR = re.compile(r"The ledger contradicts the prior of (.+), which put it near")
# Format 1 names a ledger by a path, or by a list such as "x/a.csv, x/b.csv, x/c.csv and 2 more".
_LISTED_PATH = re.compile(r"(a \w+ frame|.+?\.\w+|.+)(?:, | and \d+ more$|$)")


def migrated(header: JsonObject, ledgers: Sequence[str]) -> tuple[JsonObject, Sequence[str]]:
    """`ledgers` has the JSON text that describes each."""
    if header["format"] > 1:
        return header, ledgers
    described = [json.loads(text) for text in ledgers]
    names = _names_of_paths(described)
    present = [json.dumps(_ledger_from_format_1(ledger, names)) for ledger in described]
    return _from_format_1(header, names), present


def _names_of_paths(ledgers: Sequence[JsonObject]) -> dict[str, str]:
    """Return the present name of each file, and of each folder or pattern whose files are known."""
    files = {ledger["source"]: ledger.get("files") or _LISTED_PATH.findall(ledger["source"]) for ledger in ledgers}
    names = source_names(path for paths in files.values() for path in paths)
    folders = {source: paths for source, paths in files.items() if not source.startswith(f"{paths[0]}, ")}
    return names | {folder: listed(map(names.get, paths), 3) for folder, paths in folders.items()}


def _renamed(text: str, names: Mapping[str, str]) -> str:
    """A path of one word is left in a sentence, where it may be just that word."""
    paths = sorted((path for path in names if re.search(r"[/\\]", path)), key=len, reverse=True)
    if not paths:
        return text
    return re.sub("|".join(map(re.escape, paths)), lambda path: names[path[0]], text)


def _ledger_from_format_1(ledger: JsonObject, names: Mapping[str, str]) -> JsonObject:
    source = names.get(ledger["source"]) or _renamed(ledger["source"], names)
    notices = [vars(_warning(_renamed(text, names))) for text in ledger.get("notes", ())]
    return ledger | {"source": source, "notices": notices, "case_names": case_digests(ledger.get("case_names", ()))}


def _subject_from_format_1(subject: JsonObject) -> JsonObject:
    if subject["kind"] == "pipeline":
        return subject | {"sources": by_source_name(subject.get("sources", {}))}
    tree = subject["tree"]
    return subject | {"tree": tree | {"sources": by_source_name(tree["sources"])}}


def _from_format_1(header: JsonObject, names: Mapping[str, str]) -> JsonObject:
    record = dict(header["posterior"])
    alarms = record.pop("alarms")
    notices = [_alarm(text, record) for text in alarms]
    notices += map(_warning, record.pop("warnings"))
    notices += [notice("numerical_error", text) for text in record.pop("approximations") if text not in alarms]
    record["libraries"] = []
    record["keeps_figures"] = True
    record["notices"] = [vars(found) | {"text": _renamed(found.text, names)} for found in notices]
    return header | {"format": 2, "subject": _subject_from_format_1(header["subject"]), "posterior": record}


def _alarm(text: str, record: JsonObject) -> Notice:
    code = _code(text, _ALARMS_OF_FORMAT_1, "not_settled")
    if code == "fixed_number_refuted":
        return notice(code, text, record["refuted"])
    if "did not settle on" in text:
        return notice(code, text, record["unsettled"])
    return notice(code, text)


def _warning(text: str) -> Notice:
    """A contradicted prior was a warning in format 1, and is an alarm now."""
    return notice(_code(text, _WARNINGS_OF_FORMAT_1, "stored_warning"), text, _CONTRADICTED_PRIOR.findall(text))


def _code(text: str, codes: dict[str, str], otherwise: str) -> str:
    return next((code for words, code in codes.items() if words in text), otherwise)
