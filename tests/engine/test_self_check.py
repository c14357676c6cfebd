"""The start-up check of numexpr."""

import pytest

from service.kernels import assembler
from service.kernels.self_check import SelfCheckError, check_numexpr


def test_a_build_that_skips_a_function_is_refused(monkeypatch):
    check_numexpr()
    monkeypatch.setitem(assembler.ENCODERS, "sin", assembler.ENCODERS["copy"])
    with pytest.raises(SelfCheckError, match="sin"):
        check_numexpr()
