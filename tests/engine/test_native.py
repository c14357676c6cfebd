"""Machine code against numexpr: every operation, array formulas with their derivatives, and other processors."""

import ctypes
import dataclasses
import gc
import itertools
import math
import mmap
import platform
import random
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

from service import budget
from service.endpoints import binding
from service.formula.operations import OPERATIONS
from service.formula.texts import Text
from service.kernels import evaluator as evaluators
from service.kernels.compiled import Cache
from service.kernels.native import costs, kernel, machine
from service.kernels.native.threaded import ThreadedCode, ThreadedWriter
from service.kernels.objective import Objective
from service.settings import SETTINGS

HOST = machine.host()
pytestmark = pytest.mark.skipif(not HOST, reason="machine code is switched off")
HOSTS = {"this": HOST, "no libmvec": HOST and dataclasses.replace(HOST, vector_abi="")}
if HOST and platform.machine() == "x86_64":
    HOSTS["sse2"] = machine.Host("x86-64", "", 2, "bN2")
    if HOST.width == 8:
        HOSTS["avx2"] = machine.Host("haswell", "", 4, "dN4")

MAGNITUDES = [0.0, 5e-324, 1e-200, 1e-9, 0.3, 0.5, 0.999999, 1, 1.7, 2, 3, 20, 710, 1e15, 1e200, math.inf]
AWKWARD = [math.nan, *MAGNITUDES, *(-number for number in MAGNITUDES)]


def compile_at_once(monkeypatch, after=0):
    """Or once a kernel has taken so many points as threaded code."""

    def code(self, ahead):
        if isinstance(self._code, ThreadedCode) and self.points_run >= after:
            self._compile()
        return self._code

    monkeypatch.setattr(kernel.Kernel, "code", code)


@pytest.fixture
def both(monkeypatch):
    """Evaluates something of an objective by machine code, however small it is, and by numexpr.

    On the way it checks that threaded and compiled code give the same bits.
    """
    runs, run = [], kernel.Call._run
    monkeypatch.setattr(kernel.Call, "_run", lambda self, *given: (run(self, *given), runs.append(type(self._code))))
    monkeypatch.setattr(costs, "SAVED_SECONDS", 1e9)
    monkeypatch.setattr(costs, "COMPILE_SECONDS", 1e9)
    monkeypatch.setattr(evaluators, "MAX_PROGRAM_RESULTS", 0)

    def evaluate(text, point, data, ask, host=HOST, compiles=True):
        results = []
        for chosen, threaded in (host, True), (host, False), (None, False):
            with monkeypatch.context() as patch:
                patch.setattr(binding, "CACHE", Cache(2**25))
                patch.setattr(machine, "host", lambda chosen=chosen: chosen)
                if not threaded:
                    compile_at_once(patch)
                runs.clear()
                texts = [Text(text, "/function", "expression")]
                with np.errstate(all="ignore"), binding.bind_texts(texts, data, point, "/at") as evaluator:
                    results.append(ask(Objective(evaluator)))
            assert {code is ThreadedCode for code in runs} == ({threaded} if chosen and compiles else set())
        np.testing.assert_equal(results[0], results[1])
        return results[1:]

    return evaluate


def elements(objective, x):
    return objective.evaluator.routine("elements", lambda: [objective.compiled.outputs["/function"].value])(x)


def spelled(op, args):
    row = OPERATIONS[op]
    if op in ("jv", "iv"):
        return f"{op}(3, {args[0]}) + 0*{args[1]}"
    if not row.symbol:
        return f"{row.names[0]}({', '.join(args)})"
    return f"({row.symbol}{args[0]})" if len(args) == 1 else f"({args[0]} {row.symbol} {args[1]})"


PUBLIC = [name for name, row in OPERATIONS.items() if row.names or row.symbol]
# These are written in Python.
NOT_COMPILED = {"polygamma", "voigt", "voigt_derivative"}


@pytest.mark.parametrize("op", [op for op in PUBLIC if op not in NOT_COMPILED])
def test_every_operation_agrees_within_a_few_ulp(both, op):
    names = "abc"[: len(OPERATIONS[op].partials)]
    rng = np.random.default_rng(1)
    ordinary = rng.normal(size=(len(names), 501)) * 10 ** rng.uniform(-3, 2, (len(names), 501))
    awkward = np.array(list(itertools.product(AWKWARD[:: 1 + len(names) // 3], repeat=len(names)))).T
    columns = np.hstack([awkward, ordinary])
    for host in HOSTS.values():
        for point, x in (
            (dict(zip(names, columns, strict=True)), columns.ravel()),
            (dict.fromkeys(names, np.array(0.0)), columns),
        ):
            got, expected = both(spelled(op, names), point, {}, lambda objective, x=x: elements(objective, x), host)
            np.testing.assert_allclose(got, expected, rtol=8 * np.finfo(float).eps, atol=2e-323)
    # Arrays this short are taken one number at a time.
    short = dict.fromkeys(names, np.zeros(1))
    got, expected = both(spelled(op, names), short, {}, lambda objective: [elements(objective, x) for x in columns.T])
    np.testing.assert_allclose(got, expected, rtol=8 * np.finfo(float).eps, atol=2e-323)


ARRAY_FORMULAS = [
    "sum((y - a*exp(-b*y))^2) + mean(y)*a",
    "sum(sin(v[1:] - a*v[:-1])^2) + v[0]*v[-1] + sum(v[::2]^3) + sum(v[::-1]*v)",
    "sum(tanh(M + v)^2) + sum(sum(M, axis=1)^2) + sum(sum(M*D, axis=0)^3) + M[1, 0]*b",
    "sum(M.T[:, 1]*v) + sum(exp(M.T*D.T/9)) + sum(M[::-1, ::2]^3)",
    "max(v) - min(M)^2 + sum(max(M, axis=0)^2) + sum(min(M*a, axis=1)^2)",
    "norm(v) + sum(norm(M, axis=1)) + sum(norm(M, axis=0)^3)",
    "logsumexp(v*a) + sum(softmax(M, axis=1)*D) + sum(log(softmax(M, axis=0))*D) + logsumexp(M)",
    "sum(sin(D @ v)) + (v @ v)^2 + sum(cos(y @ M)) + sum((M @ v)^2)",
    "sum((y[:, None]*v[None, :] - M)^2) + sum(exp(M[:, :1]*a)) + sum(sum(M[:1], axis=0)^3)",
    "prod(v) + sum(where(v > 0, v^2, -v)*cbrt(1 + v^2)) + sum(abs(M)*b)",
]


def array_problem(rows, columns):
    rng = np.random.default_rng(rows)
    point = {"a": np.array(0.0), "v": np.zeros(columns), "M": np.zeros((rows, columns)), "b": np.array(0.0)}
    data = {"y": rng.normal(size=rows), "D": rng.normal(size=(rows, columns))}
    return point, data, rng.normal(size=(2, 2 + columns + rows * columns, 11))


def assert_close(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-13 * np.abs(theirs).max())


@pytest.mark.parametrize("text", ARRAY_FORMULAS)
@pytest.mark.parametrize(
    ("rows", "columns", "host"),
    [(2, 3, "this"), (5, 16, "this"), (3, 531, "this"), (270, 4, "this"), *[(9, 13, name) for name in HOSTS]],
)
def test_array_formulas_agree_with_their_derivatives(both, text, rows, columns, host):
    point, data, (x, direction) = array_problem(rows, columns)

    def ask(objective):
        products = [objective.hessian_product(x[:, 0], along) for along in (direction[:, 0], direction)]
        return [*objective.first_order(x[:, 0]), *objective.first_order(x), *products]

    assert_close(*both(text, point, data, ask, HOSTS[host]))


def test_matrix_products_agree(both):
    point, data, (x, _) = array_problem(40, 21)
    text = "sum(tanh(D @ M.T + a)^2) + sum(sin(M.T @ M)) + sum(cos(M[::2, ::3].T @ y[::2])) + sum(sin(y @ M))"
    assert_close(*both(text, point, data, lambda objective: objective.first_order(x[:, 0])))


def test_random_formulas_agree(both):
    choose = random.Random(5).choice
    point, data, (x, _) = array_problem(6, 6)

    def grow(depth):
        if not depth:
            return choose(["a", "v", "M", "y", "D", "M.T", "M[2]", "v[::-1]", "v[3]", "y[:, None]*M", "0.7"])
        forms = ["({} + {})", "({}*{})", "sin({} - {})", "maximum({}, {})", "mean({}*{})", "mean({}*M + {}, axis=0)"]
        return choose([*forms, "max({} + M*{}, axis=1)", "(tanh({}*D) @ ({} + v + D)[1])"]).format(
            grow(depth - 1), grow(choose(range(depth)))
        )

    for _ in range(60):
        text = f"sum(b*{grow(4)} + v)"
        assert_close(*both(text, point, data, lambda o: [*o.first_order(x[:, 0]), *o.first_order(x)]))


@pytest.mark.parametrize("text", ["sum(v)", "max(v)", "min(v)", "norm(v)", "logsumexp(v)"])
def test_reductions_agree_on_extreme_numbers(both, text):
    x = np.ones((5000, len(AWKWARD)))
    x[[7, 4999]] = AWKWARD
    ask = lambda objective: [objective.value(x), [objective.value(column) for column in x.T]]  # noqa: E731
    np.testing.assert_allclose(*both(text, {"v": x[:, 0]}, {}, ask), rtol=1e-13)


def test_a_long_sum_keeps_its_digits(both):
    x = np.full(1_000_003, 0.1)
    got, _ = both("sum(v)", {"v": x}, {}, lambda objective: objective.value(x))
    assert got == pytest.approx(math.fsum(x), rel=5e-16)


def test_short_slices_give_the_same_bits(both, monkeypatch):
    point, data, (x, _) = array_problem(9, 13)
    text = " + ".join(ARRAY_FORMULAS[:4])
    plain, _ = both(text, point, data, lambda objective: objective.first_order(x)[1])
    monkeypatch.setattr(kernel, "SLICE_SECONDS", 0)
    sliced, _ = both(text, point, data, lambda objective: objective.first_order(x)[1])
    np.testing.assert_array_equal(plain, sliced)


@pytest.mark.parametrize(
    "text",
    [" + ".join(f"sum(sin({k}.5*v))" for k in range(costs.MAX_OPERATIONS // 3)), "sum(voigt(v, 1, 2))"],
    ids=["too long", "no machine code"],
)
def test_other_formulas_stay_with_numexpr(both, text):
    got, expected = both(text, {"v": np.ones(9)}, {}, lambda objective: objective.value(np.ones(9)), compiles=False)
    assert got == expected


def test_a_long_batch_stops_at_the_deadline(both, monkeypatch):
    monkeypatch.setattr(kernel, "SLICE_SECONDS", 0)
    limit, run, slices = budget.Budget(), kernel.Call._run, []
    monkeypatch.setattr(kernel.Call, "_run", lambda *arguments: (run(*arguments), slices.append(limit.cancel())))
    with pytest.raises(budget.OutOfTimeError):
        limit.run(lambda: both("sin(a)", {"a": np.array(0.0)}, {}, lambda objective: objective.value(np.ones((1, 99)))))
    assert len(slices) == 1


@pytest.fixture
def codes(monkeypatch):
    """Weak references to the threaded and the compiled code of the kernels made during a test."""
    made, compile_, finish = [], kernel.Kernel._compile, ThreadedWriter.finish

    def noting(code):
        made.append(weakref.ref(code))
        return code

    monkeypatch.setattr(ThreadedWriter, "finish", lambda writer: noting(finish(writer)))
    monkeypatch.setattr(kernel.Kernel, "_compile", lambda self: (compile_(self), noting(self._owners[0])))
    monkeypatch.setattr(binding, "CACHE", Cache(2**25))
    return made


LONG = {"function": "sum(sin(x*t)*cos(x + t)*t)", "at": {"x": 0.5}, "data": {"t": np.linspace(0, 1, 600_000).tolist()}}


@pytest.mark.parametrize("allowed", [True, False])
def test_long_arrays_are_compiled_unless_the_setting_forbids_it(service, codes, monkeypatch, allowed):
    monkeypatch.setattr(SETTINGS, "machine_code", allowed)
    t = np.array(LONG["data"]["t"])
    assert service.gradient(**LONG)["value"] == pytest.approx(np.sum(np.sin(t / 2) * np.cos(0.5 + t) * t), rel=1e-14)
    assert bool(codes) == allowed


def test_a_host_that_forbids_executable_memory_is_served_by_numexpr(service, codes, monkeypatch):
    def forbid():
        raise OSError

    monkeypatch.setattr("llvmlite.binding.check_jit_execution", forbid)
    monkeypatch.setattr(machine, "_detect", machine._detect.__wrapped__)
    assert service.descent("x^2", 1, lr=0.001, step_num=2000)["x"] == pytest.approx(0.998**2000)
    assert not codes


def test_an_array_that_does_not_fit_never_reaches_the_code(both):
    with pytest.raises(ValueError, match="does not fit"):
        both("sum(v)", {"v": np.ones(9)}, {}, lambda objective: objective.value(np.ones(8)))


@pytest.mark.skipif(sys.platform != "linux", reason="it calls mprotect")
@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("length", [3, 13, 259])
def test_no_kernel_reads_past_its_array(both, host, length):
    """The array ends where a page begins that cannot be read, so a fault here ends the tests."""
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE))
    guard = pages[len(pages) // 2 :]
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    v = pages[: len(pages) // 2][-length:]
    v[:] = np.arange(length)
    for text in "v[0] + where(v[1] > 0, v[-1], 2)", "sum(where(v > 1, v, 2)) + max(v[::-2])":
        got, expected = both(text, {"v": v}, {}, lambda objective: objective.value(v), HOSTS[host])
        assert got == expected


def test_the_first_kernel_of_a_process_finds_the_c_library():
    code = "from service.kernels.native import machine; machine.host(); assert machine.symbol('sin')"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_a_long_run_is_compiled_on_its_way_and_keeps_its_bits(service, codes, monkeypatch):
    request = {"function": "x^2 + sin(y)", "init_x": [1, 2], "optimizer": "adam", "step_num": 3000, "tolerance": 1e-9}
    monkeypatch.setattr(costs, "COMPILE_SECONDS", 1e9)
    threaded = service.ask("/descent", **request)
    assert [type(code()) for code in codes] == [ThreadedCode]
    monkeypatch.setattr(binding, "CACHE", Cache(2**25))
    monkeypatch.setattr(costs, "COMPILE_SECONDS", 0)
    monkeypatch.setattr(costs, "COMPILE_OPERATION_SECONDS", 0)
    assert service.ask("/descent", **request) == threaded
    assert isinstance(codes[-1](), machine.Code)


def test_a_sweep_over_slices_keeps_its_bits_when_it_is_compiled_half_way(service, codes, monkeypatch):
    request = {"function": "sum(x[:-1]^2) + sum(sin(x[:3]))", "init_x": [1, 2, 0.5, 1, 3], "step_num": 400}
    request |= {"runs": [{"lr": rate / 1000} for rate in range(1, 41)], "tolerance": 1e-9}
    compile_at_once(monkeypatch, after=math.inf)
    threaded = service.ask("/descent", **request)
    monkeypatch.setattr(binding, "CACHE", Cache(2**25))
    compile_at_once(monkeypatch, after=1)
    assert service.ask("/descent", **request) == threaded
    assert any(isinstance(code(), machine.Code) for code in codes)


def test_short_work_is_not_compiled(service, codes):
    service.gradient(**LONG | {"data": {"t": [1, 2, 3]}})
    assert not codes


def test_code_is_freed_with_its_cache_entry(service, codes, monkeypatch):
    monkeypatch.setattr(binding, "CACHE", Cache(0))
    compile_at_once(monkeypatch)
    service.gradient(**LONG)
    gc.collect()
    assert len(codes) == 2 and not any(code() for code in codes)
