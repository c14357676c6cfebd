"""A parsed formula with everything compiled from it so far, and the cache of those."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from service.formula.graph import Node, walk
from service.formula.layout import Layout
from service.formula.texts import Output, Spans

T = TypeVar("T")

# Upper estimates, from tracemalloc: a node with its entries in the graph, and a call with its program.
BYTES_PER_NODE = 600
BYTES_PER_CALL = 1200
BYTES_PER_FORMULA = 8000


@dataclass(eq=False)
class Compiled:
    """Depends on names and shapes, never on values."""

    source: str
    root: Node
    variables: list[Node]
    data: list[Node]
    layout: Layout
    spans: Spans
    outputs: dict[str, Output] = field(default_factory=dict)  # of each text, by its pointer
    _memos: dict[Hashable, Any] = field(default_factory=dict)
    # Of programs and plans; whoever makes one adds it here.
    program_bytes: int = 0

    def __post_init__(self) -> None:
        self.all_scalars = self.layout.all_scalars and not any(node.shape for node in self.data)

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """Those of the formula itself, each after its arguments."""
        return walk([self.root])

    def memo(self, key: Hashable, make: Callable[..., T], *arguments: object) -> T:
        if key not in self._memos:
            self._memos[key] = make(*arguments)
        result: T = self._memos[key]
        return result

    def with_root(self, key: Hashable, root: Callable[[], Node]) -> "Compiled":
        """Another function of the same inputs, cached with this one."""
        return self.memo(
            key, lambda: Compiled(self.source, root(), self.variables, self.data, self.layout, self.spans, self.outputs)
        )

    def clear(self) -> None:
        """Nodes point back at their graph, and memos at this. Only a full garbage collection would free them."""
        pending = [self]
        while pending:
            compiled = pending.pop()
            compiled.root.graph.clear()
            pending += compiled._nested()
            compiled._memos.clear()

    def _nested(self) -> set["Compiled"]:
        return {memo for memo in self._memos.values() if isinstance(memo, Compiled) and memo is not self}

    @property
    def size_in_bytes(self) -> int:
        nested = sum(memo.program_bytes for memo in self._nested())
        graph = BYTES_PER_NODE * len(self.root.graph.nodes)
        return BYTES_PER_FORMULA + 4 * len(self.source) + graph + self.program_bytes + nested


class Cache:
    """Keeps the most recently used formulas, within a number of bytes.

    An entry leaves the cache while it is in use. Its graph still grows, and its numexpr programs must not be
    shared between threads, so a second request for it at the same time compiles its own.
    """

    def __init__(self, capacity: int):
        self.capacity = capacity
        self.used = 0
        self._entries: OrderedDict[Hashable, tuple[Compiled, int]] = OrderedDict()
        self._lock = threading.Lock()

    @contextmanager
    def borrow(self, key: Hashable, make: Callable[[], Compiled]) -> Iterator[Compiled]:
        with self._lock:
            compiled = self._remove(key)
        compiled = compiled or make()
        try:
            yield compiled
        finally:
            self._store(key, compiled)

    def _remove(self, key: Hashable) -> Compiled | None:
        compiled, size = self._entries.pop(key, (None, 0))
        self.used -= size
        return compiled

    def _store(self, key: Hashable, compiled: Compiled) -> None:
        size = compiled.size_in_bytes
        dropped = [compiled]
        if size <= self.capacity // 2:
            with self._lock:
                dropped = [entry] if (entry := self._remove(key)) else []
                self._entries[key] = (compiled, size)
                self.used += size
                while self.used > self.capacity and (oldest := self._remove(next(iter(self._entries)))):
                    dropped.append(oldest)
        for entry in dropped:
            entry.clear()
