"""Schemas and lattices as arrays with one element per arc."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ._call import Array
from ._core import InvalidArgument
from ._framework import concatenate, convert, framework_of, to_numpy

_INTEGERS = ("sources", "destinations", "labels", "aux_labels", "unit_positions", "steps")
_ATTRIBUTES = (*_INTEGERS, "scores")


class Graph:
    """An automaton, or a batch of them, over NumPy arrays or PyTorch tensors.

    It starts in state 0. Its highest state is the only final one, and is entered by arcs with the
    label -1. Label 0 is an ordinary symbol and -2 is epsilon. In a schema, labels of V and above
    read nothing from the model. Every attribute may be assigned.

    Args:
        arcs: Rows of (source, destination, label). As in k2, an int32 array may have a fourth
            column, with the bits of a float32 score.
        aux_labels: Each arc's frame, in a temporal schema or a lattice.
        unit_positions: How many labels lie before each arc, in a unit schema or a lattice.
        scores: Log-probabilities. A tensor that requires a gradient gets one from the loss.
    """

    _bounds: list[int] | None = None  # Where each graph of a batch begins, and the last one ends.
    _origin: tuple[str, int] | None = None  # Options and V, which name a picture's arcs.

    def __init__(
        self,
        arcs: Array,
        aux_labels: Array = None,
        *,
        unit_positions: Array = None,
        scores: Array = None,
    ) -> None:
        rows = to_numpy(arcs)
        with_scores = rows.dtype == np.int32 and rows.shape[1:] == (4,)
        if not with_scores and (rows.shape[1:] != (3,) or rows.dtype.kind not in "iu"):
            raise InvalidArgument(
                f"arcs are {rows.dtype} {list(rows.shape)}; expected integers [N, 3], with any "
                "weights given as scores"
            )
        zeros = np.zeros(len(rows), np.float32)

        def column(given: Array, default: Array) -> Array:
            if given is None:
                given = default.copy()
            return given if hasattr(given, "requires_grad") else convert(given, arcs)

        self.sources, self.destinations, self.labels = (column(None, rows[:, i]) for i in range(3))
        unknown = np.full(len(rows), -1, np.int32)
        self.aux_labels = column(aux_labels, unknown)
        self.unit_positions = column(unit_positions, unknown)
        self.steps = column(None, unknown)
        self.scores = column(scores, rows[:, 3].view(np.float32) if with_scores else zeros)

    @classmethod
    def _from_columns(
        cls, columns: tuple[Array, Array], counts: Sequence[int] | None = None
    ) -> "Graph":
        """From the library's integer attributes, [6, arcs], and scores. `counts` makes a batch."""
        graph = cls.__new__(cls)
        vars(graph).update(zip(_ATTRIBUTES, (*columns[0], columns[1]), strict=True))
        if counts is not None:
            graph._bounds = [0, *itertools.accumulate(counts)]
        return graph

    @staticmethod
    def stack(graphs: Sequence["Graph"]) -> "Graph":
        """A batch, whose attributes are those of the graphs one after another."""
        if len(graphs) == 0 or any(graph.is_batch for graph in graphs):
            raise InvalidArgument("expected one or more single graphs")
        batch = graphs[0]._copy()
        batch._bounds = [0, *itertools.accumulate(graph._checked_count() for graph in graphs)]
        for name in _ATTRIBUTES:
            setattr(batch, name, concatenate([getattr(graph, name) for graph in graphs]))
        return batch

    @property
    def is_batch(self) -> bool:
        return self._bounds is not None

    @property
    def num_arcs(self) -> int:
        return len(self.sources)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """As in k2: (graphs, None, None) for a batch, and otherwise (states, None)."""
        if self.is_batch:
            return len(self), None, None
        return int(self.table()[:, 1:3].max(initial=-1)) + 1, None

    @property
    def device(self) -> Any:
        return getattr(self.labels, "device", "cpu")

    def __len__(self) -> int:
        """How many graphs there are."""
        return 1 if self._bounds is None else len(self._bounds) - 1

    def __getitem__(self, index: int) -> "Graph":
        bounds, at = self._bounds or [0, self.num_arcs], range(len(self))[index]
        graph = self._map(lambda values: values[bounds[at] : bounds[at + 1]])
        graph._bounds = None
        return graph

    def __iter__(self) -> Iterator["Graph"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<treadle.Graph: {len(self)} with {self.num_arcs} arcs>"

    def to(self, device: Any) -> "Graph":
        """The graph with PyTorch tensors on a device."""
        import torch

        return self._map(lambda values: torch.as_tensor(values, device=device))

    def table(self) -> Array:
        """int32 [arcs, 7] in NumPy: graph, source, destination, label, frame, position, step."""
        counts = np.diff(self._bounds or [0, self.num_arcs])
        columns = np.empty((7, self._checked_count()), np.int32)
        columns[0] = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        for column, name in zip(columns[1:], _INTEGERS, strict=True):
            column[:] = values = to_numpy(getattr(self, name))
            if values.dtype != np.int32 and (column != values).any():
                raise InvalidArgument(f"{name} must be whole numbers that fit in 32 bits")
        return columns.T

    def get_tot_scores(self, use_double_scores: bool, log_semiring: bool) -> Array:
        """Each graph's log of the sum over its paths, or else its best path's score.

        It is differentiable by `scores`. The graphs must be acyclic.
        """
        return framework_of(self.scores).score(
            self.table(), self.scores, len(self), not log_semiring, use_double_scores
        )

    def _checked_count(self) -> int:
        expected = (self.num_arcs,)
        for name in _ATTRIBUTES:
            shape = np.shape(getattr(self, name))
            if shape != expected:
                raise InvalidArgument(f"{name} is {list(shape)}, but there are {expected[0]} arcs")
        return expected[0]

    def _copy(self) -> "Graph":
        graph = object.__new__(type(self))
        vars(graph).update(vars(self))
        return graph

    def _map(self, change: Any) -> "Graph":
        graph = self._copy()
        for name in _ATTRIBUTES:
            setattr(graph, name, change(getattr(self, name)))
        return graph
