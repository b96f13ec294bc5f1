"""Names and states for a network that pgmpy reads back from the BIF file that it writes."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.exact.tables import ConditionalTable

# pgmpy's reader takes these for punctuation, a comment, or the start of a row of numbers.
_BREAKS_A_NAME = re.compile(r'[,|(){}"]|//|/\*|(table|default)\s*[-+.\deE]|^\s|\s$')
_BREAKS_A_STATE = re.compile(r'[,)}"]|//|/\*|^\s|\s$')
_STARTS_A_BLOCK = re.compile(r"variable|probability")
_ANCHOR = "[always]"


def for_bif(tables: Mapping[str, ConditionalTable], kept: Collection[str] = ()) -> dict[str, ConditionalTable]:
    """Give the variables that are not the user's plain names and states. They have a bracket, and are not `kept`."""
    own = {name for name in tables if "[" not in name or name in kept}
    anchored = _anchored(tables, own)
    ours = [name for name in anchored if name not in own]
    names = {name: name for name in own} | dict(zip(ours, _identifiers(ours, own, "_"), strict=True))
    renamed = {}
    for name, table in anchored.items():
        states = table.states if name in own else _identifiers(table.states, (), "")
        parents = [names[parent] for parent in table.parents]
        renamed[names[name]] = replace(table, name=names[name], states=states, parents=parents)
    return renamed


def _anchored(tables: Mapping[str, ConditionalTable], own: Collection[str]) -> dict[str, ConditionalTable]:
    """BIF reads a root `stale policy` as `stale` given `policy`, so such a name gets a parent with one state."""
    roots = [table for name, table in tables.items() if not table.parents and name in own and name.split()[1:]]
    if not roots:
        return dict(tables)
    anchor = ConditionalTable(_ANCHOR, ["yes"], [], np.ones(1))
    children = {root.name: replace(root, parents=[_ANCHOR], chances=root.chances[:, None]) for root in roots}
    return {_ANCHOR: anchor, **tables, **children}


def _identifiers(texts: Iterable[str], taken: Iterable[str], prefix: str) -> list[str]:
    """Return a word for each text. They differ from each other and from those `taken`, in more than their case."""
    used = {name.lower() for name in taken}
    repeats: Counter[str] = Counter()
    words = []
    for text in texts:
        letters = r"[A-Za-z0-9]+" if prefix else r"[-+.=A-Za-z0-9]+"  # A state may be a number.
        stem = prefix + ("_".join(re.findall(letters, text)) or "other")
        word = stem = re.sub("table|default", lambda found: found[0].title(), stem)
        while word.lower() in used:
            repeats[stem] += 1
            word = f"{stem}_{repeats[stem] + 1}"
        used.add(word.lower())
        words.append(word)
    return words


def network_name(name: str) -> str:
    word = re.sub(r"[^\w-]+", "_", name)
    return _STARTS_A_BLOCK.sub(lambda found: found[0].title(), word)


def notes_on_bif(tables: Mapping[str, ConditionalTable]) -> list[str]:
    """Name the user's own words that BIF cannot hold. They stay, since queries use them."""
    spellings = Counter(name.lower() for name in tables)
    unfit = [name for name in tables if _BREAKS_A_NAME.search(name) or spellings[name.lower()] > 1]
    for table in tables.values():
        unfit += filter(_BREAKS_A_STATE.search, table.states)
        unfit += [state for state in table.states if len(table.states) == 1 and state.split()[1:]]
    if not unfit:
        return []
    return [f"pgmpy cannot read {listed(map(repr, dict.fromkeys(unfit)))} back from a BIF file. To save one, rename."]
