"""A program that prints a workbook's largest sheet as CSV, below a line that says which it is.

It is run as `python sheet.py PATH BYTES`. A small workbook can ask calamine for any amount of
memory, and only a process of its own can be held to a limit.
"""

import csv
import resource
import sys
from contextlib import suppress

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum


def print_sheet(path: str) -> None:
    workbook = CalamineWorkbook.from_path(path)
    names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    sheet = max(map(workbook.get_sheet_by_name, names), key=lambda s: s.height * s.width)
    print(f"every sheet but {sheet.name!r}, the largest" if len(names) > 1 else "")
    if sheet.height:
        csv.writer(sys.stdout).writerows(map(_to_text, row) for row in sheet.iter_rows())


def _to_text(cell: object) -> str:
    """A true number must not look like 1.234, which as text may be over a thousand. With no line
    breaks in cells, each line has its row's number."""
    text = str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
    if isinstance(cell, float) and abs(cell) < 1000 and text[-4:-3] == ".":
        return f"{cell:.5e}"
    return text.replace("\n", " ")


if __name__ == "__main__":
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[2]),) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print_sheet(sys.argv[1])
