"""Where a report goes: its page, and its tables as a workbook or as CSV files in a folder."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.files import PathLike, expanded, writing
from chainrisk_bayes.guard.inputs import Input
from chainrisk_bayes.guard.outputs import Content, Output, check_all

PAGE = Content("report", (".html", ".htm"), "For a PDF, print that.")
TABLES = Content("report's tables", (".xlsx", ".csv"))
CONTENTS = "0 Contents"
_TABLE_FILE = re.compile(r"a?\d+-\d+-\D.*\.csv")


@dataclass(frozen=True)
class ReportPlaces:
    path: PathLike
    tables: PathLike | None
    inputs: Sequence[Input]
    overwrite: bool

    @property
    def page(self) -> Output:
        return Output(self.path, PAGE, self.inputs, self.overwrite)

    @property
    def workbook(self) -> Output | None:
        if self.tables is None or expanded(self.tables).suffix.casefold() != ".xlsx":
            return None
        return self._for_tables(self.tables)

    @property
    def folder(self) -> Path | None:
        return None if self.tables is None or self.workbook else expanded(self.tables)

    def table(self, title: str) -> Output:
        """Return the file in the folder for one table."""
        assert self.folder is not None
        name = "-".join(re.findall(r"\w+", title.casefold()))[:60]
        return self._for_tables(self.folder / f"{name}.csv")

    def earlier_tables(self) -> list[Output]:
        """Return the files that the folder's contents list, and that nobody has edited."""
        contents = self.table(CONTENTS)
        if not contents.is_own():
            return []
        with writing(contents.path), contents.file.open(encoding="utf-8", newline="") as lines:
            tables = [self.table(" ".join(row)) for row in csv.reader(lines)]
        return [table for table in tables if table.is_own()]

    def check(self, beside: Sequence[Output] = ()) -> None:
        """Refuse what could not be written, before the work is done. `beside` are the job's further outputs."""
        outputs = [*beside, self.page]
        if self.workbook:
            outputs.append(self.workbook)
        elif self.folder and self.folder.is_dir():
            # The titles are not known yet, so all that is named like a table is checked.
            earlier = [file for file in self.folder.glob("*.csv") if _TABLE_FILE.fullmatch(file.name)]
            outputs += [self.table(CONTENTS), *map(self._for_tables, earlier)]
        elif self.folder:
            self._check_new_folder(self.folder)
        check_all(outputs)

    def _check_new_folder(self, folder: Path) -> None:
        if folder.suffix or folder.exists():
            raise ChainRiskError(f"{folder}: give a workbook that ends in .xlsx, or a folder for one CSV file a table.")
        if not folder.parent.is_dir():
            raise ChainRiskError(f"{folder}: cannot be written, since its folder does not exist.")
        self.table(CONTENTS).check_inputs()

    def _for_tables(self, path: PathLike) -> Output:
        return Output(path, TABLES, self.inputs, self.overwrite)
