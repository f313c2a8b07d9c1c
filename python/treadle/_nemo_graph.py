"""Replacements for NeMo's graph losses."""

import abc
import enum
from collections.abc import Sequence
from typing import Any

import torch

from . import _core, _schemas
from ._framework import to_numpy
from ._graph import Graph
from ._loss import transducer_loss
from ._torch import log_probabilities, untraced

_SCHEMA_METHODS = ("get_unit_schema", "get_temporal_schema")
_SHARED_METHODS = ("get_weighted_graphs", "get_graphs_batched", "get_logits_indices")


class GraphTransducerLossBase(torch.nn.Module, abc.ABC):
    """A loss stated as graphs: by `get_grid`, or by composing the two schemas.

    The loss counts the graphs' own scores as well as the model's. Labels of V and above read
    nothing from the model. Sums are never below float32, so `cast_to_float32` changes nothing.
    """

    def __init__(
        self,
        use_grid_implementation: bool,
        connect_composed: bool = False,
        double_scores: bool = False,
        cast_to_float32: bool = False,
    ) -> None:
        super().__init__()
        self.use_grid_implementation = use_grid_implementation
        self.connect_composed = connect_composed
        self.double_scores = double_scores
        self.cast_to_float32 = cast_to_float32
        self.return_graph = False
        self.reduction: str | None = None  # NeMo's wrapper reads it. These losses never reduce.

    @abc.abstractmethod
    def get_unit_schema(self, units_tensor: torch.Tensor, vocab_size: int) -> Graph:
        """The paths through one transcript, with `unit_positions`."""

    @abc.abstractmethod
    def get_temporal_schema(self, num_frames: int, vocab_size: int, device: torch.device) -> Graph:
        """The paths through the frames, with each arc's frame in `aux_labels`."""

    @abc.abstractmethod
    def get_grid(self, units_tensor: torch.Tensor, num_frames: int, vocab_size: int) -> Graph:
        """The lattice, built directly, with `aux_labels` and `unit_positions`."""

    def get_composed_lattice(
        self, units_tensor: torch.Tensor, num_frames: int, vocab_size: int
    ) -> Graph:
        unit = self.get_unit_schema(units_tensor, vocab_size)
        temporal = self.get_temporal_schema(num_frames, vocab_size, units_tensor.device)
        return _schemas.compose(unit, temporal, self.connect_composed)

    def get_graphs_batched(
        self,
        source_lengths: torch.Tensor,
        targets: torch.Tensor,
        target_lengths: torch.Tensor,
        vocab_size: int,
    ) -> Graph:
        """Each utterance's lattice, with only its own scores."""
        grid = self._uses_grid()
        if grid and not self._overrides("get_grid"):
            batch = targets, source_lengths, target_lengths
            return _as_k2(_schemas.lattices(*batch, vocab_size, **self._topology()), targets.device)
        build = self.get_grid if grid else self.get_composed_lattice
        utterances = _utterances(source_lengths, targets, target_lengths)
        return Graph.stack([build(units, frames, vocab_size) for units, frames in utterances])

    def get_batch_indices(self, target_fsas_vec: Graph) -> torch.Tensor:
        """Each arc's utterance."""
        owners = target_fsas_vec.table()[:, 0]
        return torch.tensor(owners, dtype=torch.int64, device=target_fsas_vec.device)

    def get_logits_indices(
        self, target_fsas_vec: Graph, logits_shape: Sequence[int]
    ) -> torch.Tensor:
        """Each arc's offset in the flattened logits, or -1 if it reads none."""
        offsets = _core.logit_offsets(target_fsas_vec.table(), len(target_fsas_vec), logits_shape)
        return torch.as_tensor(offsets, device=target_fsas_vec.device)

    def get_weighted_graphs(
        self,
        logits: torch.Tensor,
        targets: torch.Tensor,
        source_lengths: torch.Tensor,
        target_lengths: torch.Tensor,
        use_graph_weight: bool = False,
    ) -> Graph:
        """The lattices, scored by the model and, with `use_graph_weight`, by their own too."""
        size = logits.shape[-1]
        graphs = self.get_graphs_batched(source_lengths, targets, target_lengths, size)
        graphs = graphs.to(logits.device)
        scores = log_probabilities(logits, self.get_logits_indices(graphs, logits.shape))
        graphs.scores = scores + graphs.scores.to(scores) if use_graph_weight else scores
        return graphs

    def forward(
        self,
        acts: torch.Tensor,
        labels: torch.Tensor,
        act_lens: torch.Tensor,
        label_lens: torch.Tensor,
    ) -> Any:
        """Returns [B] losses and, with `return_graph`, the weighted lattices behind them."""
        batch = acts, labels, act_lens, label_lens
        double = self.double_scores or acts.dtype == torch.float64
        grid = self._uses_grid()
        lattice = "get_grid" if grid else "get_composed_lattice"
        if self.return_graph or self._overrides(lattice, *_SHARED_METHODS):
            graphs = untraced(self.get_weighted_graphs)(*batch, True)
            losses = -untraced(graphs.get_tot_scores)(double, True)
            return (losses, graphs) if self.return_graph else losses
        options = self._topology()
        if not grid:
            if self._overrides(*_SCHEMA_METHODS):
                options = {"blank": options["blank"], **untraced(self._own_schemas)(*batch)}
            options.update(build="compose", connect=self.connect_composed)
        losses = transducer_loss(*batch, double_scores=double, **options)
        return losses.double() if double else losses

    def _uses_grid(self) -> bool:
        """A subclass that changes the schemas alone would not get its own loss from the grid."""
        composes = self._overrides(*_SCHEMA_METHODS, "get_composed_lattice")
        return self.use_grid_implementation and (self._overrides("get_grid") or not composes)

    def _overrides(self, *names: str) -> bool:
        """Whether any of these methods comes from outside this module."""
        return any(
            name in self.__dict__ or getattr(type(self), name).__module__ != __name__
            for name in names
        )

    def _topology(self) -> dict[str, Any]:
        """The options of the built-in topology that this module's own methods describe."""
        return {"blank": 0}

    def _own_schemas(
        self,
        acts: torch.Tensor,
        labels: torch.Tensor,
        act_lens: torch.Tensor,
        label_lens: torch.Tensor,
    ) -> dict[str, list[Graph]]:
        size, utterances = acts.shape[-1], _utterances(act_lens, labels, label_lens)
        schemas = {"unit_schemas": [self.get_unit_schema(units, size) for units, _ in utterances]}
        # The library's own RNN-T schema has only the arcs that are needed, not V for each frame.
        if "topology" in self._topology() or self._overrides("get_temporal_schema"):
            schemas["temporal_schemas"] = [
                self.get_temporal_schema(frames, size, labels.device) for _, frames in utterances
            ]
        return schemas


class GraphRnntLoss(GraphTransducerLossBase):
    """The RNN-T loss. `use_triton` changes nothing."""

    def __init__(
        self,
        blank: int,
        use_grid_implementation: bool = True,
        connect_composed: bool = False,
        double_scores: bool = False,
        cast_to_float32: bool = False,
        return_graph: bool = False,
        use_triton: bool = True,
    ) -> None:
        super().__init__(use_grid_implementation, connect_composed, double_scores, cast_to_float32)
        self.blank = blank
        self.return_graph = return_graph
        self.use_triton = use_triton

    def _topology(self) -> dict[str, Any]:
        return {"blank": self.blank}

    def get_unit_schema(self, units_tensor: torch.Tensor, vocab_size: int) -> Graph:
        schema = _schemas.unit_schema(units_tensor, vocab_size, **self._topology())
        schema.aux_labels = schema.labels.copy()
        return _as_k2(schema, units_tensor.device)

    def get_temporal_schema(self, num_frames: int, vocab_size: int, device: torch.device) -> Graph:
        return _as_k2(_schemas.temporal_schema(num_frames, vocab_size, **self._topology()), device)

    def get_grid(self, units_tensor: torch.Tensor, num_frames: int, vocab_size: int) -> Graph:
        lattice = _schemas.grid(units_tensor, num_frames, vocab_size, **self._topology())
        return _as_k2(lattice, units_tensor.device)

    @staticmethod
    def relabel_states(states: torch.Tensor, n: int, m: int) -> torch.Tensor:
        """The numbers by diagonal of the cells t * n + u, with n = U + 1 and m = T."""
        numbers = _core.relabel_states(to_numpy(states).reshape(-1), n, m)
        return torch.from_numpy(numbers).reshape(states.shape).to(states)


class GraphWTransducerLoss(GraphRnntLoss):
    """The W-Transducer loss, for transcripts that lack their beginning or end."""

    class LastBlankMode(str, enum.Enum):
        ALLOW_IGNORE = "allow_ignore"
        FORCE_FINAL = "force_final"

    def __init__(
        self,
        blank: int,
        eps_weight: float = 0.0,
        last_blank_mode: LastBlankMode | str = "force_final",
        use_grid_implementation: bool = True,
        connect_composed: bool = False,
        double_scores: bool = False,
        cast_to_float32: bool = False,
        return_graph: bool = False,
        use_triton: bool = True,
    ) -> None:
        shared = use_grid_implementation, connect_composed, double_scores, cast_to_float32
        super().__init__(blank, *shared, return_graph, use_triton)
        self.eps_weight = eps_weight
        self.last_blank_mode = self.LastBlankMode(
            getattr(last_blank_mode, "value", last_blank_mode)
        )

    def _topology(self) -> dict[str, Any]:
        return {
            "blank": self.blank,
            "topology": "w",
            "eps_weight": self.eps_weight,
            "last_blank_mode": getattr(self.last_blank_mode, "value", self.last_blank_mode),
        }


def _as_k2(graph: Graph, device: torch.device) -> Graph:
    graph = graph.to(device)
    graph.scores = graph.scores.float()
    return graph


def _utterances(
    source_lengths: torch.Tensor, targets: torch.Tensor, target_lengths: torch.Tensor
) -> list[tuple[torch.Tensor, int]]:
    """Each one's labels and its number of frames."""
    lengths = list(zip(source_lengths.tolist(), target_lengths.tolist(), strict=True))
    for index, (frames, labels) in enumerate(lengths):
        if frames < 1 or not 0 <= labels <= targets.shape[1]:
            raise _core.InvalidArgument(
                f"utterance {index} has {frames} frames and {labels} labels; expected at least one "
                f"frame and 0 to {targets.shape[1]} labels"
            )
    return [
        (units[:labels], frames) for units, (frames, labels) in zip(targets, lengths, strict=True)
    ]
