"""A run's samples as arrays, read a piece at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from provision.payloads.burnin.layout import COLUMNS

Series = NDArray[np.float64]

PIECE_BYTES = 1 << 20
_LONGEST_DEVICE = 64
_READINGS = [name for name in COLUMNS if name not in ("time", "phase", "device")]


class Trace:
    """One device's samples, in order. NaN was not measurable."""

    def __init__(self) -> None:
        self._pieces: list[dict[str, Series]] = []

    def extend(self, columns: Mapping[str, Series]) -> None:
        self._pieces.append({name: _compact(values) for name, values in columns.items()})

    def __getitem__(self, column: str) -> Series:
        pieces = (
            piece[column] if column in piece else np.broadcast_to(np.nan, len(piece["t"]))
            for piece in self._pieces
        )
        return np.concatenate([np.empty(0), *pieces])

    def between(self, column: str, span: tuple[float, float]) -> tuple[Series, Series]:
        """The times and the values of those readings that were measurable."""
        times, values = self["t"], self[column]
        kept = (times >= span[0]) & (times < span[1]) & np.isfinite(values)
        return times[kept], values[kept]


def _compact(values: Series) -> Series:
    """Most sensors repeat themselves, and then one number stands for the piece."""
    if (values == values[0]).all() or np.isnan(values).all():
        return np.broadcast_to(values[0], len(values))
    return values.copy()


def read_traces(path: Path) -> defaultdict[str, Trace]:
    traces: defaultdict[str, Trace] = defaultdict(Trace)
    with path.open("rb") as file:
        names = file.readline().decode("utf-8-sig", "replace").strip().split(",")
        if not {"t", "device", "celsius"} <= set(names):
            return traces
        readings = [name for name in _READINGS if name in names]
        layout: dict[str, Any] = {
            "dtype": [("device", f"S{_LONGEST_DEVICE}"), *((name, float) for name in readings)],
            "usecols": [names.index(name) for name in ("device", *readings)],
        }
        while lines := file.readlines(PIECE_BYTES):
            # A power cut tears the last line.
            whole = (x for x in lines if x.count(b",") == len(names) - 1 and x.endswith(b"\n"))
            text = b"".join(whole).replace(b"\r", b"").replace(b",\n", b",nan\n")
            filled = text.replace(b",,", b",nan,").replace(b",,", b",nan,").splitlines()
            for table in _tables(filled, layout):
                for device in set(table["device"].tolist()):
                    rows = table[table["device"] == device]
                    traces[device.decode("latin-1")].extend({name: rows[name] for name in readings})
    return traces


def _tables(lines: list[bytes], layout: dict[str, Any]) -> Iterator[NDArray[Any]]:
    """Leaves out damaged lines, which then count as gaps."""
    if not lines:
        return
    try:
        yield np.loadtxt(lines, delimiter=",", comments=None, ndmin=1, encoding="latin-1", **layout)
    except ValueError:
        if half := len(lines) // 2:
            yield from _tables(lines[:half], layout)
            yield from _tables(lines[half:], layout)
