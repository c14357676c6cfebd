"""Machine code for the columns that a stack evaluates at every step. A kernel repeats over the fits."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from service import budget
from service.arrays import Array
from service.fitting.model import Model
from service.formula.graph import Node
from service.formula.structure import broadcast
from service.kernels.fusion import schedule
from service.kernels.native import kernel
from service.kernels.native.lowering import Port

# Measured: what a kernel saves on an operation in a row, and how much longer the two take to make than plans do.
SAVED_SECONDS, EXTRA_BUILD_SECONDS = 2e-9, 1e-3
# Nothing is saved on the first few operations of a model, or on the first rows of each fit.
FEW_OPERATIONS, FEW_ROWS = 5, 20
# A sine counts as this many more, since only machine code takes it in vectors.
SINE_OPERATIONS = 10


def pays(model: Model, planned: int) -> bool:
    """For about so many points. Only sizes decide, so that a request always takes the same back end."""
    operations = max(model.work / model.rows + SINE_OPERATIONS * len(model.row_angles) - FEW_OPERATIONS, 0)
    return bool(model.observed) and planned * operations * (model.rows - FEW_ROWS) * SAVED_SECONDS > EXTRA_BUILD_SECONDS


class Kernels:
    """Of one stack, and of the parts that are taken from it."""

    def __init__(self, model: Model, data: Mapping[str, Array]):
        self._model, self._data = model, data
        self._compiled = model.compile(model.residual, model.parameters, {})
        self._stacked = tuple([node for node in self._compiled.data if data[node.param].shape[-1] > 1])
        self._calls: dict[Hashable, kernel.Call | None] = {}

    def own_data(self, data: Mapping[str, Array]) -> list[Array]:
        """What differs between the fits of a part, with the fit first."""
        arrays = [data[node.param] for node in self._stacked]
        return [np.ascontiguousarray(array.reshape(-1, array.shape[-1]).T) for array in arrays]

    def run(self, key: Hashable, outputs: Sequence[Node], x: Array, own: list[Array]) -> Array | None:
        """As (output, fit, row); None if there is no machine code for them. `own` is from `own_data`."""
        if key not in self._calls:
            made = self._compiled.memo((key, self._stacked), self._build, outputs)
            fixed = [self._data[node.param][..., 0] for node in self._compiled.data]
            self._calls[key] = kernel.Call(made, fixed) if made else None
        if not (call := self._calls[key]):
            return None
        budget.check()
        width = x.shape[1]
        own = [array if len(array) in (1, width) else np.tile(array, (width // len(array), 1)) for array in own]
        out = np.empty((len(outputs), width, self._model.rows))
        call([np.ascontiguousarray(x.T), *own, *out], repeats=width)
        return out

    def _build(self, outputs: Sequence[Node]) -> kernel.Kernel | None:
        lowered = [node.graph.lower(broadcast(node, (self._model.rows,))) for node in outputs]
        inputs = [Port(nodes, moving=True) for nodes in (self._model.parameters, *[[node] for node in self._stacked])]
        results = [Port([node], moving=True) for node in lowered]
        return kernel.build(self._compiled, inputs, results, schedule(lowered), in_lanes=False)
