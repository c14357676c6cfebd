"""The state of a run as JSON. People store it, so a change to its form or meaning needs a new version."""

import numpy as np

from service.arrays import Array
from service.endpoints.answers import Answer
from service.endpoints.binding import flatten
from service.endpoints.requests import State
from service.errors import RequestError
from service.formula.layout import Layout
from service.kernels.objective import Objective
from service.solvers.rules import RULES

VERSION = 1
_ONE_NUMBER = Layout([""], [()], "whole")


def write_state(optimizer: str, step: int, memory: Array | None, objective: Objective) -> Answer:
    """A run that never began has no memory yet."""
    rule, layout = RULES[optimizer], objective.compiled.layout
    numbers = np.zeros(rule.memory_size(layout.size)) if memory is None else memory
    split = layout.size * len(rule.per_variable)
    parts = [*map(layout.present, numbers[:split].reshape(-1, layout.size)), *numbers[split:].tolist()]
    named = dict(zip(rule.per_variable + rule.per_run, parts, strict=True))
    return {"version": VERSION, "optimizer": optimizer, "maximize": objective.sign < 0, "step": step, "memory": named}


def read_state(state: State, optimizer: str, objective: Objective, pointer: str) -> Array:
    """The memory as one vector."""
    if state.optimizer != optimizer:
        detail = f"This is the state of {state.optimizer}, and the run uses {optimizer}. Send the same optimizer."
        raise RequestError("state_mismatch", detail, f"{pointer}/optimizer")
    if state.maximize != (objective.sign < 0):
        detail = f"This is the state of a run with maximize {str(state.maximize).lower()}. Send the same."
        raise RequestError("state_mismatch", detail, f"{pointer}/maximize")
    rule = RULES[optimizer]
    if state.memory.keys() != {*rule.per_variable, *rule.per_run}:
        parts = ", ".join(rule.per_variable + rule.per_run) or "nothing"
        raise RequestError("state_mismatch", f"The memory of {optimizer} holds {parts}.", f"{pointer}/memory")
    vectors = [np.empty(0)]
    for name in rule.per_variable + rule.per_run:
        place = f"{pointer}/memory/{name}"
        layout = objective.compiled.layout if name in rule.per_variable else _ONE_NUMBER
        try:
            vectors.append(flatten(layout, state.memory[name], place))
        except RequestError:
            form = "have the names and lengths of init_x" if name in rule.per_variable else "be one number"
            detail = f"{name} must {form}. Send the state with the x of the same answer."
            raise RequestError("state_mismatch", detail, place) from None
        if name in rule.never_negative and vectors[-1].min() < 0:
            raise RequestError("state_mismatch", f"{name} cannot be negative. Send the state as it came.", place)
    return np.concatenate(vectors)
