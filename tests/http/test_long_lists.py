"""Long lists are read by a shorter way than others, and must give the same numbers and the same refusals."""

import math

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from service.endpoints import fields

VALUES = TypeAdapter(fields.Values)
LENGTH = 300
FAULTS = [True, False, None, "1", "", {}, [], [1.0], [[1.0]], math.nan, math.inf, 10**400]


def outcome(given):
    try:
        return VALUES.validate_python(given).tolist()
    except ValidationError as error:
        return [(fault["type"], fault["loc"]) for fault in error.errors()]


def both_ways(given, monkeypatch):
    packed = outcome(given)
    monkeypatch.setattr(fields, "_SHORT_LIST", math.inf)
    return packed, outcome(given)


@pytest.mark.parametrize("shape", [(LENGTH,), (LENGTH, 3)])
def test_sound_numbers_are_not_validated_one_by_one(shape):
    numbers = np.random.default_rng(0).integers(-2, 3, shape)
    assert np.array_equal(fields._read_array(numbers.tolist(), item_by_item=None), numbers)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("place", [0, 170])
@pytest.mark.parametrize("form", ["number of a vector", "row", "number of a row", "every row"])
def test_a_fault_is_reported_as_in_a_short_list(fault, place, form, monkeypatch):
    given = [2.5 if form == "number of a vector" else [0, 2.5] for _ in range(LENGTH)]
    given[place] = [2.5, fault] if form == "number of a row" else fault
    packed, one_by_one = both_ways([fault] * LENGTH if form == "every row" else given, monkeypatch)
    assert packed == one_by_one
    assert isinstance(packed[0], tuple) or (form, fault) == ("every row", [1.0])
