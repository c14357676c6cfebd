"""Hostile requests aimed at machine code, schedules, saved states, mini-batches and tracked formulas."""

from typing import Any

from benchmarks.safety.requests import LONG, ROSENBROCK, SLOW_GD, Case, case, named, ramp


def gd_state(step: int) -> dict[str, Any]:
    return {"version": 1, "optimizer": "gd", "maximize": False, "step": step, "memory": {}}


TRAINING: dict[str, Case] = {
    "a kernel of 270 loops": case(
        "/descent", "+".join(f"norm(x[{k}:])" for k in range(270)), lambda: {"init_x": ramp(999), **SLOW_GD}
    ),
    "the longest kernel, for 10,000 `runs`": case(
        "/descent",
        "+".join(f"sin({k}.5*x)" for k in range(230)),
        lambda: {"init_x": 1, "runs": [{}] * 10_000, **SLOW_GD},
    ),
    "a kernel on sines of 10^300": case(
        "/descent", "sum(sin(1e300*x))/1e300", lambda: {"init_x": ramp(2 * 10**6), **SLOW_GD}
    ),
    "a kernel on subnormal numbers": case(
        "/descent", "sum(x^1.01/3)", lambda: {"init_x": [1e-310] * 10**6, "optimizer": "adam", **SLOW_GD}
    ),
    "a kernel on Bessel functions of order 100": case(
        "/descent", "sum(jv(99, 30 + 99*x))", lambda: {"init_x": ramp(60_000), **SLOW_GD}
    ),
    "a kernel for 100,000 named variables": case(
        "/descent", "v0**2", lambda: {"init_x": named(100_000), "optimizer": "adam", **SLOW_GD}
    ),
    "10,000 schedules": case(
        "/descent",
        "x**2",
        lambda: {"init_x": 1, "runs": [{"lr": f"1/({k}+step)"} for k in range(3, 10_003)], **SLOW_GD},
    ),
    "10,000 schedules of 1,000 steps": case(
        "/descent",
        "x**2",
        lambda: {"init_x": 1, "runs": [{"lr": f"1/({k}+step)"} for k in range(3, 10_003)], "step_num": 1000},
    ),
    "a schedule of 13,000 terms": case(
        "/descent",
        "x**2",
        lambda: {"init_x": 1, **SLOW_GD, "lr": LONG[:120_000].rpartition("+")[0].replace("x", "step")},
    ),
    "10,000 states at different steps": case(
        "/descent",
        ROSENBROCK,
        lambda: {
            "init_x": ramp(100),
            "lr": 1e-9,
            "step_num": 1000,
            "runs": [{"state": gd_state(k)} for k in range(10_000)],
        },
    ),
    "mini-batches of 1 from 2 million rows": case(
        "/descent", "mean((x - t)^2)", lambda: {"init_x": 0, "data": {"t": ramp(2 * 10**6)}, "batch_size": 1, **SLOW_GD}
    ),
    "mini-batches of 2 from 3 rows, for 10,000 `runs`": case(
        "/descent",
        "mean((x - t)^2)",
        lambda: {"init_x": 0, "data": {"t": ramp(3)}, "batch_size": 2, "runs": [{}] * 10_000, **SLOW_GD},
    ),
    "mini-batches of 50,000 arrays": case(
        "/descent",
        "+".join(f"v{k}[0]" for k in range(15_000)) + "+x^2",
        lambda: {"init_x": 1, "data": named(50_000, [1, 2, 3]), "batch_size": 2, **SLOW_GD},
    ),
    "10,000 tracked formulas": case(
        "/descent", "x**2", lambda: {"init_x": 1, "track": {f"t{k}": f"sin({k}*x)" for k in range(10_000)}, **SLOW_GD}
    ),
    "a tracked formula of 9 million numbers": case(
        "/descent",
        "x**2",
        lambda: {
            "init_x": 1,
            "data": {"a": ramp(3000)},
            "track": {"t": "sum(sin(x*a[:, None]*a[None, :]))"},
            **SLOW_GD,
        },
    ),
}
