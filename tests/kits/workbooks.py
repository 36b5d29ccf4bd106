"""Writes Excel workbooks for the readers' tests."""

import io
import zipfile

import openpyxl


def workbook(rows=(), *, formats=None, hidden=(), **sheets):
    """The bytes of an .xlsx file: `rows` on one sheet, or a sheet for each keyword."""
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, own in (sheets or {"Sheet1": rows}).items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in own:
            sheet.append(list(row))
        for cell, number_format in (formats or {}).items():
            sheet[cell].number_format = number_format
    book.save(content)
    return content.getvalue()


def members_of(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as file:
        return {name: file.read(name) for name in file.namelist()}


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        for name, member in members.items():
            file.writestr(zipfile.ZipInfo(name), member)
    return content.getvalue()
