"""The runs of a descent that a figure shows, each thinned to what can be seen, with a colour and a name."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.endpoints.descent_result import DescentResult, RunRecord
from service.endpoints.requests import DescentRequest
from service.errors import shorten
from service.figures.axis import number
from service.figures.chart import GREY, MAX_NAMED_NUMBERS, RUN_COLOURS, Dots, Line, Mark, in_words

MAX_FAINT_RUNS = 40
ROWS, FAINT_ROWS = 300, 30
MAX_DOTS = 300
# A step this many times the first has left the part of a diverging run that is worth seeing.
RUNAWAY = 4
_STATUS_COLOURS = {"converged": RUN_COLOURS[2], "max_steps": RUN_COLOURS[1], "diverged": RUN_COLOURS[3]}


@dataclass
class Trail:
    status: str
    step: Array
    x: Array  # a row for each step; for many variables, only the first step and the last
    value: Array
    gradient_norm: Array
    others: dict[str, Array]  # further quantities at each step: "violation", and "track NAME"
    slope: Array  # the gradient at the end
    colour: str
    label: str
    faint: bool

    def marks(self, x: Array, y: Array, width: float = 1.6, dots: bool = True) -> list[Mark]:
        if self.faint:
            return [Line(x, y, self.colour + "70", self.label, 1)]
        line = Line(x, y, self.colour, self.label, width)
        return [line, Dots(x[:MAX_DOTS], y[:MAX_DOTS], self.colour)] if dots else [line]

    @property
    def stride(self) -> int:
        """Of the history in the answer."""
        return int(self.step[1]) if len(self.step) > 1 else 1

    @property
    def early_rows(self) -> int:
        """How many rows come before a diverging run takes off: all, for any other run."""
        if self.status != "diverged" or len(self.x) < 3:
            return len(self.x)
        strides = np.abs(np.diff(self.x, axis=0)).max(axis=1) / np.diff(self.step)
        away = strides > RUNAWAY * strides[0]
        return int(away.argmax()) + 1 if away.any() else len(self.x)


def evenly(count: int, most: int) -> list[int]:
    """At most this many of `count` indices, with the first and the last."""
    indices: list[int] = np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
    return indices


def trails_of(result: DescentResult) -> list[Trail]:
    """In the order of drawing. Of many runs, the best is shown over an even sample, coloured by status."""
    request, runs, best = result.request, result.runs, result.best_run
    if not request.runs:
        return [_trail(best, RUN_COLOURS[0], _settings(best))]
    if len(runs) <= len(RUN_COLOURS):
        trails = list(map(_trail, runs, RUN_COLOURS, _names(request, runs)))
        # These cross the whole panel, and would hide the others.
        return sorted(trails, key=lambda trail: (trail.status != "diverged", trail.status != "oscillating"))
    counts = Counter(run.status for run in runs)
    trails = [
        _trail(run, _STATUS_COLOURS.get(run.status, GREY), f"{in_words(run.status)}: {counts[run.status]:,}", True)
        for run in (runs[index] for index in evenly(len(runs), MAX_FAINT_RUNS))
    ]
    return [*trails, _trail(best, RUN_COLOURS[0], f"best: {_settings(best)}")]


def framed(trails: list[Trail]) -> list[Trail]:
    """The runs that decide a frame: one that diverges would shrink the others to nothing."""
    return [trail for trail in trails if trail.status != "diverged"] or trails


def _trail(run: RunRecord, colour: str, label: str, faint: bool = False) -> Trail:
    history = run.known_steps()
    count, most = len(history.step), FAINT_ROWS if faint else ROWS
    # The first steps are the long ones. Later ones are kept in pairs, since an even stride can hide a zigzag.
    spread = np.append(evenly(count, most), np.geomspace(1, count, most).astype(int))
    rows = np.unique(np.concatenate([np.arange(most), spread, spread + 1]).clip(0, count - 1))
    x = history.x
    others = {f"track {name}": values for name, values in (run.track or {}).items()}
    others |= {} if run.violation is None else {"violation": run.violation}
    return Trail(
        status=run.status,
        step=history.step[rows],
        x=x[rows] if x.shape[1] <= 2 else x[[0, -1]],
        value=history.value[rows],
        gradient_norm=history.gradient_norm[rows],
        others={name: values[rows] for name, values in others.items()},
        slope=run.gradient,
        colour=colour,
        label=label,
        faint=faint,
    )


def _settings(run: RunRecord) -> str:
    if run.lr is None:
        return run.optimizer
    return f"{run.optimizer}, rate {shorten(run.lr, 30) if isinstance(run.lr, str) else number(run.lr)}"


def _names(request: DescentRequest, runs: list[RunRecord]) -> list[str]:
    """Each run by its settings, by whatever else sets it apart, and by how it ended."""
    starts = [run.known_steps().x[0] for run in runs]
    starts_differ = any((start != starts[0]).any() for start in starts)
    names = []
    for index, (run, own, start) in enumerate(zip(runs, request.runs or [], starts, strict=True)):
        options = own.options.model_dump(exclude_none=True) if own.options else {}
        name = ", ".join([_settings(run), *(f"{option} {number(value)}" for option, value in options.items())])
        if starts_differ:
            place = ", ".join(number(value, 3) for value in start[:MAX_NAMED_NUMBERS])
            place += ", …" * (len(start) > MAX_NAMED_NUMBERS)
            name += f" from ({place})" if len(start) > 1 else f" from {place}"
        name += f": {in_words(run.status)}"
        names.append(f"{name} (run {index})" if name in names else name)
    return names
