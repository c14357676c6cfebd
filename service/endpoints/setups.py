"""Read the runs and the bounds of a descent request, and refuse what cannot be run."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from service.arrays import Array, Shape
from service.endpoints.binding import flatten
from service.endpoints.fields import Point, Side
from service.endpoints.requests import DescentRequest, RunSettings
from service.errors import RequestError, pointer_to, shorten
from service.formula.graph import describe_shape
from service.formula.layout import Layout
from service.formula.tokens import plain_name
from service.limits import enforce
from service.problem.bounds import Bounds
from service.solvers.rules import RULES
from service.solvers.runs import Setup

_ONE_RUN = [RunSettings()]


def first_start(request: DescentRequest) -> tuple[Point, str]:
    """The point that sets the form of all the others, and its pointer."""
    if request.init_x is not None:
        return request.init_x, "/init_x"
    if request.runs and request.runs[0].init_x is not None:
        return request.runs[0].init_x, "/runs/0/init_x"
    raise RequestError("missing", "init_x is required: send the starting point.", "/init_x")


def start_pointer(request: DescentRequest, run: int) -> str:
    return f"/runs/{run}/init_x" if request.runs and request.runs[run].init_x is not None else "/init_x"


def read_setups(request: DescentRequest, layout: Layout) -> list[Setup]:
    """One for each optimizer and step number, in the order of their first runs."""
    runs, groups = request.runs or _ONE_RUN, defaultdict(list)
    name, rate, state = request.optimizer, request.lr, request.state
    for position, run in enumerate(runs):
        optimizer, resumed = run.optimizer or name or ("gd" if run.lr or rate else "auto"), run.state or state
        groups["gd" if optimizer == "sgd" else optimizer, resumed.step if resumed else 0].append(position)
    starts, setups = _read_starts(request, layout), []
    for (optimizer, step), positions in groups.items():
        if request.constraints and optimizer != "auto":
            raise _cannot_follow(request, optimizer, positions[0])
        settings = _read_settings(request, optimizer, positions)
        setups.append(Setup(optimizer, positions, starts[:, positions] if len(groups) > 1 else starts, settings, step))
    if unused := _given(request).keys() - {name for setup in setups for name in setup.settings}:
        raise _not_taken(unused, setups[0].optimizer, "")
    if any(setup.optimizer == "newton" for setup in setups):
        remedy = "Newton's method needs the whole Hessian; use optimizer auto."
        enforce("max_array_size", layout.size**2 * len(runs) * (request.starts or 1), "/optimizer", remedy)
    return setups


def _read_starts(request: DescentRequest, layout: Layout) -> Array:
    runs = request.runs or _ONE_RUN
    starts = np.empty((layout.size, len(runs)))
    if request.init_x is not None:
        starts[:] = flatten(layout, request.init_x, "/init_x")[:, None]
    for position, run in enumerate(runs):
        if run.init_x is not None:
            starts[:, position] = flatten(layout, run.init_x, f"/runs/{position}/init_x")
        elif request.init_x is None:
            raise RequestError(
                "missing", "This run has no init_x, and nor has the request.", f"/runs/{position}/init_x"
            )
    return starts


def _given(run: RunSettings) -> dict[str, float]:
    # A formula has no one value; `training` binds it.
    rate = {"lr": 0.0 if isinstance(run.lr, str) else run.lr} if run.lr else {}
    return (rate | run.options.model_dump(exclude_none=True)) if run.options else rate


def _read_settings(request: DescentRequest, optimizer: str, positions: list[int]) -> dict[str, Array]:
    """A run inherits the top level's rate and options only as far as its optimizer has them."""
    runs, rule = request.runs or _ONE_RUN, RULES.get(optimizer)
    defaults, shared = {"lr": rule.lr, **rule.options} if rule else {}, _given(request)
    columns = {name: np.full(len(positions), shared.get(name, default)) for name, default in defaults.items()}
    rates = np.array([run.lr if isinstance(run.lr, float) else 0.0 for run in map(runs.__getitem__, positions)])
    if rule:
        columns["lr"] = np.where(rates > 0, rates, columns["lr"])
    # Most runs of a sweep give only a rate.
    for column, position in enumerate(positions):
        if runs[position].options or not rule:
            own = _given(runs[position])
            if unknown := own.keys() - columns.keys():
                raise _not_taken(unknown, optimizer, f"/runs/{position}")
            for name, value in own.items():
                columns[name][column] = value
    return columns


def _cannot_follow(request: DescentRequest, optimizer: str, position: int) -> RequestError:
    run = (request.runs or _ONE_RUN)[position]
    field = "optimizer" if run.optimizer or request.optimizer else "lr"
    detail = f"{optimizer} takes fixed steps, which cannot follow constraints. Use optimizer auto, with no lr."
    return RequestError("not_applicable", detail, f"/runs/{position}" * bool(run.optimizer or run.lr) + f"/{field}")


def _not_taken(names: set[str], optimizer: str, base: str) -> RequestError:
    name = min(names)
    if name == "lr":
        return RequestError("not_applicable", "auto chooses its own steps. Leave out lr, or use gd.", f"{base}/lr")
    owners = " and ".join(owner for owner, rule in RULES.items() if name in rule.options)
    detail = f"{optimizer} has no option {name}, which belongs to {owners}. Leave it out, or change the optimizer."
    return RequestError("not_applicable", detail, f"{base}/options/{name}")


def read_bounds(given: Mapping[str, list[Side]], layout: Layout, closed: bool = False) -> Bounds:
    """With `closed`, every variable must have both."""
    bounds = Bounds(layout.size)
    places = (
        dict(zip(map(plain_name, layout.names), zip(layout.slices, layout.shapes, strict=True), strict=True))
        if given
        else {}
    )
    for name, (below, above) in given.items():
        pointer = pointer_to("/bounds", name)
        if plain_name(name) not in places:
            known = ", ".join(shorten(variable, 20) for variable in layout.names[:8])
            raise RequestError("unknown_name", f"{shorten(name)} is not a variable. The point has {known}.", pointer)
        part, shape = places[plain_name(name)]
        low, high = _side(below, shape, -np.inf, pointer), _side(above, shape, np.inf, pointer)
        if (low > high).any():
            raise RequestError("empty_bounds", "A low bound is above its high bound. Send [low, high].", pointer)
        bounds.close(part, low, high)
    if closed and not (finite := np.isfinite(bounds.high - bounds.low)).all():
        label = shorten(layout.label(int(finite.argmin())))
        detail = f"starts are spread within bounds, and {label} lacks one. Give every variable a low and a high."
        raise RequestError("open_bounds", detail, "/bounds")
    return bounds


def _side(side: Side, shape: Shape, open_side: float, pointer: str) -> Array:
    try:
        numbers = np.broadcast_to(np.array(side, float), shape)
    except ValueError:
        detail = f"The variable is {describe_shape(shape)}; each bound must be a number, or of that shape."
        raise RequestError("shape", detail, pointer) from None
    return np.where(np.isnan(numbers), open_side, numbers).ravel()
