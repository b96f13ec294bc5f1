"""Release 0.1.0, to time beside today's code in the same run."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measuring import ROOT

COMMIT = "8c1710b"


@contextlib.contextmanager
def checked_out():
    """Yield a folder with the release's package and today's benchmarks, for `fresh(..., cwd=folder)`.

    No kernel is cached there, so the first process compiles them.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archive = folder / "release.tar"
        subprocess.run(["git", "archive", "-o", archive, COMMIT, "chainrisk_bayes", "models"], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, folder, filter="data")
        shutil.copytree(ROOT / "benchmarks", folder / "benchmarks")
        yield folder
