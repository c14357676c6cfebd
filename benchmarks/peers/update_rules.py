"""The update rules of torch.optim at its defaults, as plain arithmetic for any array library.

A state is the point followed by whatever the rule remembers, all of one shape.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

State = tuple[Any, ...]
MOMENTUM, BETA1, BETA2, EPSILON = 0.9, 0.9, 0.999, 1e-8


def _gd(state: State, gradient: Any, rate: Any, sqrt: Callable) -> State:
    return (state[0] - rate * gradient,)


def _momentum(state: State, gradient: Any, rate: Any, sqrt: Callable) -> State:
    velocity = MOMENTUM * state[1] + gradient
    return state[0] - rate * velocity, velocity


def _adam(state: State, gradient: Any, rate: Any, sqrt: Callable) -> State:
    # The corrections 1 - beta**t are carried along, which saves two powers a step.
    x, m, v, m_weight, v_weight = state
    m, m_weight = BETA1 * m + (1 - BETA1) * gradient, BETA1 * m_weight + (1 - BETA1)
    v, v_weight = BETA2 * v + (1 - BETA2) * gradient * gradient, BETA2 * v_weight + (1 - BETA2)
    return x - rate * (m / m_weight) / (sqrt(v / v_weight) + EPSILON), m, v, m_weight, v_weight


class Rule(NamedTuple):
    step: Callable[[State, Any, Any, Callable], State]
    memories: int

    def first_state(self, x: Any) -> State:
        return (x, *[0 * x] * self.memories)


RULES = {"gd": Rule(_gd, 0), "momentum": Rule(_momentum, 1), "adam": Rule(_adam, 4)}
