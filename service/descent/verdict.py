"""How a run can end, with words that its reader can act on."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from service.arrays import Array
from service.descent.history import History

Status = Literal["converged", "max_steps", "oscillating", "diverged", "saddle", "undefined", "stalled", "time_limit"]


class Ending(Enum):
    """The messages speak of minimising; `message` turns them round for a climb."""

    MINIMUM = "converged", "Reached a local {minimum}."
    ON_BOUND = (
        "converged",
        "Reached a local {minimum} that lies on a bound; a wider bound would allow a better value.",
    )
    ON_THE_WAY = (
        "max_steps",
        "The steps ran out before a {minimum} was reached. Raise step_num, or use optimizer auto with no lr.",
    )
    ZIGZAGGING = "max_steps", "Each step jumps across the {minimum}, and gets only a little closer. Lower lr."
    CRAWLING = "max_steps", "The rate is so small that the point barely moved. Raise lr."
    CAPPED = "max_steps", "The steps ran out before a {minimum} was reached. Raise step_num, or start closer."
    OSCILLATING = "oscillating", "Each step jumps across the {minimum} and gets no closer. Lower lr."
    OVERSHOOTING = "diverged", "The rate is too large: each step overshoots and lands farther away. Lower lr."
    OVERLEAPT = (
        "diverged",
        "The rate is too large: a step leapt past the nearby {minimum}, and the run never came back. Lower lr.",
    )
    OVERFLOW = "diverged", "The run grew until its numbers overflowed: the steps are too large. Lower lr."
    UNBOUNDED = (
        "diverged",
        "The function {falls} without limit from here, so there is no {minimum} to reach. "
        "Check its signs, add bounds, or start elsewhere.",
    )
    SADDLE = (
        "saddle",
        "The slope is zero here, yet the function {falls} nearby: this is a saddle, an inflection or a {maximum}. "
        "Move the start a little, or use optimizer auto with no lr.",
    )
    OUTSIDE = (
        "undefined",
        "The next step left the function's domain. Lower lr, add bounds, or use optimizer auto with no lr.",
    )
    NO_SLOPE = (
        "undefined",
        "The function has no finite slope at the last point, so no step follows. "
        "Start elsewhere, or use optimizer auto with no lr.",
    )
    FLAT = (
        "stalled",
        "The function is flat here to within rounding, so this cannot be shown to be a {minimum}; it may only "
        "level off. Start elsewhere, or add bounds.",
    )
    AT_EDGE = (
        "stalled",
        "The best values lie at the edge of the function's domain. Add or tighten bounds to keep just inside it.",
    )
    RAN_OFF = (
        "stalled",
        "The value levels off as some variables keep growing, so the {minimum} seems to lie at infinity. "
        "Start elsewhere, or add bounds.",
    )
    STUCK = ("stalled", "No better point was found, but this one cannot be shown to be a {minimum}. Start elsewhere.")
    OUT_OF_TIME = "time_limit", "Time ran out. To go on, send x as the next init_x."

    def __init__(self, status: Status, template: str):
        self.status = status
        self._messages = (
            template.format(minimum="minimum", maximum="maximum", falls="falls"),
            template.format(minimum="maximum", maximum="minimum", falls="rises"),
        )

    def message(self, maximize: bool) -> str:
        return self._messages[maximize]


@dataclass(slots=True)
class Run:
    """Values and gradients are those of the function that was minimised."""

    ending: Ending
    steps: int
    x: Array
    value: float
    gradient: Array
    history: History | None = None
    suggested_lr: float | None = None
