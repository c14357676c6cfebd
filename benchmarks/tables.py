"""Processor time to read two columns of a long table from text, beside pandas if it is installed.

Run as: python -m benchmarks.tables
"""

import importlib.util
import io
import time
from functools import partial

import numpy as np

from service.fitting.tables import read_table

ROWS = 500_000


def tables():
    """A name, the text, and what pandas must be told about it."""
    values = np.random.default_rng(0).normal(50, 20, ROWS)
    plain = "t,y,site\n" + "".join(f"{row / 8},{value:.6f},S{row % 1000}\n" for row, value in enumerate(values))
    yield "commas", plain, {}
    yield "semicolons, decimal commas", plain.replace(",", ";").replace(".", ","), {"sep": ";", "decimal": ","}
    yield "spaces", plain.replace(",", "   "), {"sep": r"\s+"}
    times = np.datetime_as_string(np.datetime64("2026-01-01T00:00:00") + 61 * np.arange(ROWS)).tolist()
    german = [f"{t[8:10]}.{t[5:7]}.{t[:4]} {t[11:]}" for t in times]
    for name, cells, order in ("ISO times", times, {}), ("day-first times", german, {"dayfirst": True}):
        text = "t,y\n" + "".join(f"{cell},{value:.6f}\n" for cell, value in zip(cells, values, strict=True))
        yield name, text, {"parse_dates": ["t"], **order}


def read(text):
    table = read_table(text, wanted={"t", "y"})
    assert len(table.numbers("t")) == len(table.numbers("y")) == ROWS


def seconds(job):
    began = time.process_time()
    job()
    return time.process_time() - began


def main():
    pandas = importlib.util.find_spec("pandas") and importlib.import_module("pandas")
    for name, text, options in tables():
        peer = f", pandas {seconds(partial(pandas.read_csv, io.StringIO(text), **options)):.2f} s" if pandas else ""
        print(f"{name}: {seconds(partial(read, text)):.2f} s{peer}")


if __name__ == "__main__":
    main()
