"""Taking the data out of a span's name: queries, keys, addresses and ids. What is left says what the span does."""

import re

ID = "{id}"
LONGEST_READ = 400  # Far more than is ever shown. It bounds the cost of the patterns.

_SQL = re.compile(
    r"\b(?P<verb>select|insert|update|delete|merge|replace|upsert|with|create|alter|drop|call|exec|match)\s.*",
    re.IGNORECASE,
)
# What tells a statement from a step that is called "select tool" or "Delete user from list".
_SQL_SIGN = re.compile(
    r"\b(FROM|INTO|SET|WHERE|VALUES|RETURN|PASSWORD)\b|(?i:\*\s*from\b|\b(where|values|set|from)\b.*[=<>(';])"
)
_SQL_TABLE = re.compile(r"(?:^update|\bfrom|\binto)\s+[`\"]?([a-z_][\w.]*)", re.IGNORECASE)
_QUOTED = r"""(?<!\w)'[^']*(?:'|$)|"[^"]*(?:"|$)"""
_STORE_COMMAND = re.compile(
    r"^(AUTH|[HM]?[GS]ET(?:EX|NX|ALL)?|H?DEL|EXISTS|EXPIRE|INCR|DECR|[LR]PUSH|[SZ]ADD|PUBLISH)"
    r" (?![A-Z ]+$)[^/ ]+( .*)?$"
)
_LOCAL_FOLDERS = re.compile(r"(?<![\w/:.])(?:/(?:home|Users|root|tmp|var|mnt)/|~/|[A-Za-z]:\\)(?:\S*[/\\])?")
_HTTP_METHOD = re.compile(r"\b(GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS)\b")
_PATH = re.compile(r"(?P<host>://[^/\s]*|(?<!\S)|\.[a-z]{2,}(?::\d+)?)(?P<path>/\S*)")
_PLAIN_SEGMENT = re.compile(r"[^\d%]*|v\d{1,2}[a-z]*\d?|[a-z]{1,5}\d")
_BEFORE_SECRET = re.compile(r"(api[-_]?)?(tokens?|keys?|secrets?|passwords?|reset|verify|invites?)", re.IGNORECASE)

# In order: each pattern, and what takes its place.
_WITHHELD = (
    (r"(?<=://)\S*@", ""),  # A user and password.
    (r"(/[^\s?#;]*)[?#;]\S.*|\?\S+=.*", r"\1"),  # A query string, which may hold spaces.
    (r"\s*[({\[]+\s*[\"'$].*|\s*\{[^{}]*[:({].*", ""),  # Arguments, JSON and GraphQL.
    (r"\b((?:search|query|question|prompt|input)\w*): .+", r"\1"),
    (_QUOTED, "{text}"),
    (r"(?<=\w) ?= ?(?!\d(?:\.\d+|\d)?(?![^\s,)]))[^\s,)]+", "={value}"),  # But not a setting, such as k=10.
    (r"[^\s/:=(<,]+(?:@|%40)[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}|\b\d{1,3}(?:\.\d{1,3}){3}\b", "{address}"),
    (r"(?i)\b(bearer\s+|(?:token|key|secret|password|authorization):\s*(?:(?:bearer|basic)\s+)?)\S+", rf"\1{ID}"),
    (r"\b(?:[spr]k[-_]|gh[pousr]_|xox[a-z]-|hf_(?=\w{20})|AKIA|AIza|eyJ)[\w.-]{8,}", ID),
    (r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z\d])(?=[a-f]*\d)[0-9a-f]{12,}(?![a-z\d])", ID),
    (r"(?<![A-Za-z\d])(?=(?:[A-Za-z]*\d+(?!\d)){3})[A-Za-z\d]{14,}", ID),  # Letters and digits at random.
    (r"(?<![\d.])(?!20\d{6}(?!\d))\d{5,}", ID),  # A long number, but not the date in a model's name.
)


def redacted(name: str) -> str:
    """Return a span's name without the data in it. Calls that differ only in their data get one name.

    >>> redacted("GET /v1/orders/4711?key=abc"), redacted("SELECT * FROM users WHERE id = 7"), redacted("select tool")
    ('GET /v1/orders/{id}', 'SELECT users', 'select tool')
    """
    short = " ".join(name[:LONGEST_READ].split())
    text = _SQL.sub(_statement_summary, short)
    text = _STORE_COMMAND.sub(r"\1", text)
    if not _HTTP_METHOD.search(text):
        text = _LOCAL_FOLDERS.sub("", text)
    for pattern, replacement in _WITHHELD:
        text = re.sub(pattern, replacement, text)
    text = _PATH.sub(_route, text)
    return name[:LONGEST_READ] if text == short else text


def _statement_summary(statement: re.Match[str]) -> str:
    """Return its verb and its table, as OpenTelemetry advises for a name."""
    if not _SQL_SIGN.search(statement[0]):
        return statement[0]
    verb = statement["verb"].upper()
    table = _SQL_TABLE.search(re.sub(r"'[^']*(?:'|$)", "", statement[0]))
    return f"{verb} {table[1]}" if table else verb


def _route(url: re.Match[str]) -> str:
    segments = url["path"].split("/")
    kept = [
        ID if segment and (_BEFORE_SECRET.fullmatch(before) or not _PLAIN_SEGMENT.fullmatch(segment)) else segment
        for before, segment in zip(["", *segments], segments, strict=False)
    ]
    return url["host"] + "/".join(kept)
