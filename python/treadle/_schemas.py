"""The graphs that follow from a topology, and composition."""

from typing import Any

import numpy as np

from . import _core
from ._call import Array
from ._framework import concatenate, convert, first_tensor, to_numpy
from ._graph import Graph
from ._options import loss_for
from ._topology import Topology, describe


def unit_schema(labels: Array, vocab_size: int, *, blank: int, **options: Any) -> Graph:
    """The paths through one transcript. `options` are `topology` and its own."""
    return _derive(_core.unit_schema, vocab_size, _listed(labels), blank=blank, **options)


def temporal_schema(frames: int, vocab_size: int, *, blank: int, **options: Any) -> Graph:
    """Which symbols each of `frames` frames may bear, and which of them consume it."""
    return _derive(_core.temporal_schema, vocab_size, int(frames), blank=blank, **options)


def grid(labels: Array, frames: int, vocab_size: int, *, blank: int, **options: Any) -> Graph:
    """The lattice that composing the two schemas gives, with states numbered by diagonal."""
    return _derive(_core.grid, vocab_size, _listed(labels), int(frames), blank=blank, **options)


def lattices(
    targets: Array, logit_lengths: Array, target_lengths: Array, vocab_size: int, **options: Any
) -> Graph:
    """A batch's lattices, all built in one call."""
    encoded = describe(options.pop("topology", "rnnt"), options)
    labels = tuple(map(to_numpy, (targets, logit_lengths, target_lengths)))
    graphs = Graph._from_columns(*_core.lattices(loss_for(encoded), vocab_size, labels))
    graphs._origin = encoded, vocab_size
    return graphs


def compose(unit: Graph, temporal: Graph, connect: bool = False) -> Graph:
    """Matches two schemas' labels. `connect` drops the states that lie on no path.

    An arc takes its position from `unit`, its frame from `temporal`, and the sum of their scores,
    by which it stays differentiable.
    """
    if unit.is_batch or temporal.is_batch:
        if len(unit) != len(temporal):
            raise _core.InvalidArgument(f"cannot pair {len(unit)} schemas with {len(temporal)}")
        return Graph.stack([compose(*pair, connect) for pair in zip(unit, temporal, strict=True)])
    table, origins = _core.compose((unit.table(), None), (temporal.table(), None), connect)
    like = first_tensor(unit.labels, temporal.labels)
    lattice = Graph._from_columns(table)._map(lambda values: convert(values, like))
    like = first_tensor(unit.scores, temporal.scores, like)
    zero = convert(np.zeros(1, np.float32), like)  # For an epsilon, whose origin is -1.
    first, second = (
        concatenate([convert(schema.scores, like), zero])[convert(arcs, like)]
        for schema, arcs in zip((unit, temporal), origins.reshape(-1, 2).T, strict=True)
    )
    lattice.scores = first + second
    lattice._origin = unit._origin
    return lattice


def _listed(labels: Array) -> list[int]:
    array = to_numpy(labels)
    if array.ndim != 1 or (array.size > 0 and array.dtype.kind not in "iu"):
        raise _core.InvalidArgument(
            f"labels are {array.dtype} {list(array.shape)}; expected integers [U]"
        )
    return list(array.tolist())


def _derive(
    function: Any, vocab_size: int, *args: Any, topology: str | Topology = "rnnt", **options: Any
) -> Graph:
    encoded = describe(topology, options)
    graph = Graph._from_columns(function(loss_for(encoded), vocab_size, *args))
    graph._origin = encoded, vocab_size
    return graph
