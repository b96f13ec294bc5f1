"""Brings the header of a saved result from any released format to the present one."""

from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.plain_json import JsonObject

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
}
_WARNINGS_OF_FORMAT_1 = {
    "The ledger contradicts the prior of": "prior_contradicted",
    "Its deviate is too narrow": "prior_contradicted",
    "so that evidence goes unused": "evidence_unused",
    "it fixes only a combination of them": "not_identified",
    "The ledger left": "not_informed",
    "columns that were not used": "columns_unused",
}
_CHECKED_ON_OPENING = ("model_refuted", "sources_differ")


def migrated(header: JsonObject) -> JsonObject:
    if header["format"] == 1:
        header = _from_format_1(header)
    return header


def _from_format_1(header: JsonObject) -> JsonObject:
    record = dict(header["posterior"])
    alarms = record.pop("alarms")
    notices = [_alarm(text, record) for text in alarms]
    notices += [notice(_code(text, _WARNINGS_OF_FORMAT_1, "stored_warning"), text) for text in record.pop("warnings")]
    notices += [notice("numerical_error", text) for text in record.pop("approximations") if text not in alarms]
    if header["subject"]["kind"] == "pipeline":
        notices = [found for found in notices if found.code not in _CHECKED_ON_OPENING]
    record["libraries"] = []
    record["notices"] = [vars(found) for found in notices]
    return header | {"format": 2, "posterior": record}


def _alarm(text: str, record: JsonObject) -> Notice:
    code = _code(text, _ALARMS_OF_FORMAT_1, "not_settled")
    about = {"fixed_number_refuted": record["refuted"], "not_settled": record["unsettled"]}
    return notice(code, text, about.get(code, ()))


def _code(text: str, codes: dict[str, str], otherwise: str) -> str:
    return next((code for words, code in codes.items() if words in text), otherwise)
