"""Runs Debian's SCRAM on Open-PSA files, as an independent check."""

import shutil
import subprocess
from dataclasses import dataclass

import pytest
from lxml import etree

needs_scram = pytest.mark.skipif(shutil.which("scram") is None, reason="SCRAM is not installed")


@dataclass
class Report:
    """SCRAM prints six digits."""

    probability: float
    cut_sets: set
    importance: dict


def scram(*paths, options=(), order=99):
    """Return what SCRAM finds for each top gate. It lists the cut sets up to an `order`."""
    command = ["scram", "--bdd", "--probability", "1", "--importance", "1", "--ccf", "1", "-l", str(order), *options]
    done = subprocess.run([*command, *map(str, paths)], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    results = etree.fromstring(done.stdout).find("results")
    rows = {table.get("name"): table for table in results.iter("importance")}
    return {
        found.get("name"): Report(
            float(found.get("probability")),
            {frozenset(map(_name, product)) for product in found.iter("product")},
            {_name(row): dict(row.attrib) for row in rows.get(found.get("name"), ())},
        )
        for found in results.iter("sum-of-products")
    }


def _name(event):
    return f"[{' '.join(member.get('name') for member in event)}]" if event.tag == "ccf-event" else event.get("name")
