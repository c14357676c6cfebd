"""How a run can end, with words that its reader can act on."""

from enum import Enum
from typing import Literal

Status = Literal[
    "converged", "max_steps", "oscillating", "diverged", "saddle", "undefined", "stalled", "infeasible", "time_limit"
]


class Ending(Enum):
    """The messages speak of minimising; `message` turns them round for a climb."""

    MINIMUM = "converged", "Reached a local {minimum}."
    ON_BOUND = (
        "converged",
        "Reached a local {minimum} that lies on a bound; a wider bound would allow a better value.",
    )
    SOLVED = "converged", "Found a point that meets every constraint."
    ON_THE_WAY = (
        "max_steps",
        "The steps ran out before a {minimum} was reached. Raise step_num, or use optimizer auto with no lr.",
    )
    TRAINING = (
        "max_steps",
        "The steps ran out. Mini-batches keep a run moving round a {minimum} until lr is near 0, so judge it by its "
        "value. Raise step_num to go on.",
    )
    ZIGZAGGING = "max_steps", "Each step overshoots and turns back, so the run gets only a little closer. Lower lr."
    CRAWLING = "max_steps", "The rate is so small that the point barely moved. Raise lr."
    CLIMBED = "max_steps", "The run ended at a worse value than it began with: its steps overshoot. Lower lr."
    NEWTON_CLIMBED = (
        "max_steps",
        "Newton's step heads for any level point, and here it {climbs} towards a saddle or a {maximum}. "
        "Start elsewhere, or use optimizer auto with no lr.",
    )
    CAPPED = "max_steps", "The steps ran out before a {minimum} was reached. Raise step_num, or start closer."
    OSCILLATING = "oscillating", "The run keeps swinging across a {minimum}, and gets no closer. Lower lr."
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
    NEWTON_SADDLE = (
        "saddle",
        "Newton's step heads for any level point, and here it {climbs} to a saddle or a {maximum}. "
        "Start elsewhere, or use optimizer auto with no lr.",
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
    AT_JUMP = (
        "stalled",
        "The run stopped at a jump, where a condition in the formula changes, and a better point may lie along that "
        "edge. State the condition in constraints or bounds instead.",
    )
    IMPRECISE = (
        "stalled",
        "The terms of the formula cancel in nearly all their digits here, so float64 cannot locate the {minimum}. "
        "Centre data or variables that lie far from 0, such as dates: write (t - 2000) in place of t.",
    )
    RAN_OFF = (
        "stalled",
        "The value levels off as some variables keep growing, so the {minimum} seems to lie at infinity. "
        "Start elsewhere, or add bounds.",
    )
    STUCK = ("stalled", "No better point was found, but this one cannot be shown to be a {minimum}. Start elsewhere.")
    INFEASIBLE = (
        "infeasible",
        "No point was found that meets the constraints, and x is the nearest. Check or relax them, or start elsewhere.",
    )
    ASYMPTOTE = (
        "infeasible",
        "The constraints are only approached as some variables run on without end, and hold at x by rounding alone. "
        "Check or relax them, or start elsewhere.",
    )
    OUT_OF_TIME = "time_limit", "Time ran out. To go on, send x as the next init_x."

    def __init__(self, status: Status, template: str):
        self.status = status
        self._messages = (
            template.format(minimum="minimum", maximum="maximum", falls="falls", climbs="climbs"),
            template.format(minimum="maximum", maximum="minimum", falls="rises", climbs="descends"),
        )

    def message(self, maximize: bool) -> str:
        return self._messages[maximize]
