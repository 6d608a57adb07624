"""One small table, and the bytes of the files that people save tables in."""

import csv
import io

import openpyxl

CLEAN = """site,temp,price,count,open
Köln,12.5,1234.56,3,true
Bonn,-3.25,0.5,45,false
Köln,,22.125,8,true
Ulm,7,19999.9,12,false
"""
SEMICOLONS = CLEAN.replace(",", ";")
COMMAS = SEMICOLONS.replace(".", ",")


def parquet(frame):
    file = io.BytesIO()
    frame.to_parquet(file)
    return file.getvalue()


def cells(text):
    """The rows of a CSV file, as a spreadsheet program types them."""

    def typed(cell):
        try:
            return float(cell)
        except ValueError:
            return {"true": True, "false": False, "": None}.get(cell, cell)

    return [list(map(typed, row)) for row in csv.reader(io.StringIO(text))]


def workbook(rows=None, hidden=(), **sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, content in (sheets or {"Sheet1": rows}).items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in content:
            sheet.append(row)
    book.save(file)
    return file.getvalue()
