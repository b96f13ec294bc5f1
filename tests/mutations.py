"""Ways to damage a valid input while keeping most of its structure. Each takes a `random.Random`."""

import copy
import datetime as dt
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
from lxml import etree

NUMBERS = [0, 1, -1, 2, 3, 0.5, 1e-300, 5e-324, 1 - 1e-16, 1e-17, 1e-3, 50, 700, 1e9, 1e15, 1e300, 1.7e308, -1e300]
NUMBERS += [2**63, -(2**63), 10**400, float("nan"), float("inf"), -0.0]
EDGE_CHANCES = [0, 1, 1e-300, 5e-324, 1e-17, 1 - 1e-16]
EDGE_AMOUNTS = [0, 1, 1e-300, 1e-3, 40, 1e6, 1e15, 1e30, 1.7e308]
WORDS = ["", " ", "a", "A", "é", "名", "😀", "²", "٣", "\0", "\n", "\ud800", "x" * 5000, "9" * 5000, ".", "a.b", "a/b"]
WORDS += ["#", "a#1", "[", "*", "^.*$", "{}", "$x^$", "=1+1", "'", '"', "<b>", "1,5", "1.000", "2%", "nan%", "1e999"]
WORDS += ["yes", "no", "skipped", "unknown", "null", "NaN", "wrong", "correct", "outcome", "count", "row", "attempt"]
WORDS += ["2025-01-01", "01/02/2025", "9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00+01:00", "2025-02-30", "1#1"]
PLAIN = [*NUMBERS, *WORDS, None, True, False, [], {}, [[]], [None], {"": None}, [{}]]
OBJECTS = [b"\xff", 1j, object(), (), {1, "a"}, range(3), Decimal("NaN"), Decimal("0.1"), Fraction(10**400)]
OBJECTS += [np.float32(0.5), np.int64(2), np.bool_(True), np.array([0.1, 0.2]), np.array(0.5), np.ndarray, {1: 2}]
OBJECTS += [pd.NA, pd.NaT, pd.Series([1, 2]), pd.DataFrame({"a": [1]}), dt.date(2025, 1, 1), dt.timedelta(1)]


def slots(value):
    """Yield each container with each of its keys or positions."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def mutated(random, sample, *, odd=PLAIN, words=()):
    """Return a copy of nested dicts and lists with up to three changes. `words` are keys that the reader knows."""
    root = [copy.deepcopy(sample)]
    if random.random() < 0.3 and (numbers := [(h, k) for h, k in slots(root) if isinstance(h[k], int | float)]):
        for holder, key in random.choices(numbers, k=2):  # Likely to be accepted, so that what follows is tried too.
            holder[key] = random.choice(EDGE_CHANCES if 0 < holder[key] < 1 else EDGE_AMOUNTS)
        return root[0]
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        places = list(slots(root))
        (holder, key), (other, other_key) = random.choice(places), random.choice(places)
        names = [k for _, k in places if isinstance(k, str)] or [""]
        value, borrowed = holder[key], copy.deepcopy(other[other_key])
        change = random.choice(["odd", "odd", "alike", "alike", "alike", "borrow", "drop", "rename", "add", "wrap"])
        if change == "alike" and isinstance(value, int | float):
            holder[key] = random.choice(NUMBERS)
        elif change == "alike" and isinstance(value, str):
            texts = [h[k] for h, k in places if isinstance(h[k], str)]
            holder[key] = random.choice(random.choice([texts, WORDS, words or names]))
        elif change == "rename":
            root = _renamed(root, random.choice(names), random.choice(random.choice([WORDS, words or names])))
        elif change == "drop" and holder is not root:
            del holder[key]
        elif change == "add" and isinstance(holder, dict):
            holder[random.choice(words or names)] = random.choice([borrowed, random.choice(NUMBERS)])
        elif change == "add" and holder is not root:
            holder.insert(key, copy.deepcopy(random.choice(holder)))
        elif change == "wrap":
            holder[key] = random.choice([[value], {random.choice(words or names): value}])
        else:
            holder[key] = borrowed if change == "borrow" else copy.deepcopy(random.choice(odd))
    return root[0]


def _renamed(value, old, new):
    """Rename everywhere at once, so that references still hold and the odd name gets past the reader."""
    if isinstance(value, dict):
        return {_renamed(key, old, new): _renamed(inner, old, new) for key, inner in value.items()}
    if isinstance(value, list):
        return [_renamed(inner, old, new) for inner in value]
    if isinstance(value, str) and (value == old or value.startswith(f"{old}.")):
        return new + value.removeprefix(old)
    return value


SIGNS = [*(bytes([sign]) for sign in b"\0\t\r\n \"'#&*,-:;<>?[]{|}\\\xff"), b"\xef\xbb\xbf", b"9" * 5000, b"[" * 3000]
SIGNS += [b"&a ", b"*a ", b"<<: ", b"!!int ", b"!!float ", b"!!bool ", b"!x ", b"---\n", b"\\ud800", b"\\UFFFFFFFF"]


def damaged(random, content):
    """Return bytes with a few stretches cut, repeated, overwritten or put in."""
    for _ in range(random.choice([1, 1, 2, 4])):
        at = random.randrange(len(content) + 1)
        head, middle, tail = content[:at], content[at : at + (size := random.choice([1, 4, 30]))], content[at + size :]
        ways = [tail, middle * 2 + tail, random.randbytes(len(middle)) + tail, b""]
        content = head + random.choice([*ways, *(random.choice(SIGNS) + middle + tail for _ in range(4))])
    return content


def mutated_xml(random, content, tags):
    """Return XML with up to three elements or attributes changed."""
    root = etree.fromstring(content)
    for _ in range(random.choice([1, 1, 2, 3])):
        elements = list(root.iterdescendants(etree.Element))
        element, other = random.choice(elements), random.choice(elements)
        change = random.choice(["value", "value", "value", "tag", "tag", "drop", "copy", "replace", "key", "wrap"])
        if change == "value" and element.attrib:
            key = random.choice(element.keys())
            pool = random.choice([NUMBERS, NUMBERS, WORDS, [e.get(key) for e in elements if key in e.attrib]])
            element.set(key, "".join(c for c in str(random.choice(pool)) if c.isprintable()))
        elif change == "key":
            key = random.choice([*element.keys(), "name", "min", "max", "level", "role", "type", "model", "value"])
            if element.attrib.pop(key, None) is None:
                element.set(key, random.choice(["0", "1", "private", "gate", "MGL", "true"]))
        elif change == "drop" and len(root) > 1:
            element.getparent().remove(element)
        elif change == "copy":
            element.addnext(copy.deepcopy(random.choice([element, other])))
        elif change == "replace":
            element.getparent().replace(element, copy.deepcopy(other))
        elif change == "wrap":
            element.addnext(wrapper := etree.Element(random.choice(tags)))
            wrapper.append(element)
        else:
            element.tag = random.choice(tags)
    return etree.tostring(root)
