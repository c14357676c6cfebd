"""The accuracy benchmark's problems, and a sample of its everyday requests before an independent judge."""

import numpy as np
import orjson
import pytest

from benchmarks import claims
from benchmarks.problems import everyday, general, mgh, multimodal
from benchmarks.problems.problem import Outcome
from benchmarks.server import encode

# From these starts the run ends elsewhere. It must then claim nothing.
MISSES = {"Osborne 2 from 10 x0", "Osborne 2 from 100 x0"}
PROBLEMS = [(module, problem) for module in (mgh, general, multimodal) for problem in module.PROBLEMS]


def ask(client, request):
    reply = client.post("/descent", content=encode(request))
    assert reply.status_code == 200, reply.text
    return orjson.loads(reply.content)


@pytest.mark.parametrize(("module", "problem"), PROBLEMS, ids=[problem.name for _, problem in PROBLEMS])
def test_solves_the_benchmark_problem(client, module, problem):
    request = {"function": problem.function, "init_x": problem.start, "data": problem.data, "bounds": problem.bounds}
    steps = {"step_num": 500} if problem.name in MISSES else {}
    search = {"starts": 1000} if module is multimodal else {}
    answer = ask(client, request | search | steps | {"history_every": 0})
    outcome = Outcome(answer["status"] == "converged", answer["status"], answer["value"], answer["x"])
    # Some of the minima of mgh lie at infinity.
    assert problem.fault(outcome, must_claim_success=module is not mgh) == ("wrong" if steps else None)


@pytest.mark.parametrize("seed", [*range(200), 1068, 1241, 2114, 2620, 3256])
def test_an_everyday_answer_is_true(client, seed):
    problem = everyday.draw(seed)
    assert claims.faults(problem, ask(client, problem.request), lambda request: ask(client, request)) == []


def test_the_judge_finds_a_point_below_a_false_claim():
    problem = everyday.Everyday("bowl", {"function": "1e6*(x0 - 2000)**2 + x1**2"}, np.diag([1e-3, 1]), 1e-9)
    assert claims.has_lower_point(problem, {"x": {"x0": 2000, "x1": 0.01}})
    assert not claims.has_lower_point(problem, {"x": {"x0": 2000, "x1": 1e-7}})
