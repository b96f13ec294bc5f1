"""Runs every benchmark, each in a process of its own: `python -m benchmarks [NAME ...]`."""

import compileall
import pkgutil
import subprocess
import sys
from pathlib import Path

HELPERS = {"__main__", "measuring", "release"}


def main(names):
    known = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name not in HELPERS]
    compileall.compile_dir(Path(__file__).parents[1] / "chainrisk_bayes", quiet=1)  # As an installer does.
    failed = []
    for name in names or known:
        print(f"\n== {name} ==", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
            failed.append(name)
    return f"These did not finish: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
