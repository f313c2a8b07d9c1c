"""Sorts a caller's arguments into the model's inputs, the labels and the options."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ._call import AdditiveInputs, Array, Band, Inputs, JointInputs, Labels, LogitsInputs
from ._core import InvalidArgument
from ._framework import convert, framework_of
from ._graph import Graph
from ._topology import Topology, describe


class Request(NamedTuple):
    framework: Any
    """The module `_numpy` or `_torch`."""
    inputs: Inputs
    labels: Labels
    options: str
    topology: str | Topology


def from_logits(
    logits: Array,
    *transcripts: Array,
    banded: bool | None = None,
    max_frames: int | None = None,
    **rest: Any,
) -> Request:
    if isinstance(logits, tuple) and len(logits) > 0 and hasattr(logits[0], "shape"):
        raise InvalidArgument(
            "logits is a tuple; a joint goes to joint_loss, or in a treadle.Joint"
        )
    framework = framework_of(logits)
    inputs = LogitsInputs(
        framework.as_array(logits), banded or False, 0 if max_frames is None else max_frames
    )
    return _complete(framework, inputs, *transcripts, **rest)


def from_joint(
    encoder: Array,
    predictor: Array,
    weight: Array,
    bias: Array,
    *transcripts: Array,
    activation: str,
    dropout: float | None = None,
    seed: Array = None,
    **rest: Any,
) -> Request:
    framework = framework_of(encoder)
    as_array, autocast = framework.as_array, framework.autocast
    dropout = 0.0 if dropout is None else float(dropout)
    if seed is not None:
        seed = as_array(seed).reshape(1)
    elif dropout > 0:
        seed = framework.draw_seed(encoder)
    # The library multiplies in the encoder's dtype, so fp32 weights keep fp32 gradients.
    tensors = autocast(encoder), autocast(as_array(predictor)), as_array(weight), as_array(bias)
    inputs = JointInputs(*tensors, seed, activation, dropout)
    return _complete(framework, inputs, *transcripts, **rest)


def from_additive(
    am: Array,
    lm: Array,
    *transcripts: Array,
    lm_only_scale: float,
    am_only_scale: float,
    batch_unigram: bool = False,
    **rest: Any,
) -> Request:
    framework = framework_of(am)
    scales = float(lm_only_scale), float(am_only_scale)
    inputs = AdditiveInputs(framework.as_array(am), framework.as_array(lm), *scales, batch_unigram)
    return _complete(framework, inputs, *transcripts, **rest)


def _complete(
    framework: Any,
    inputs: Inputs,
    targets: Array,
    logit_lengths: Array,
    target_lengths: Array,
    *,
    topology: str | Topology = "rnnt",
    band: Band | None = None,
    unit_schemas: Graph | Sequence[Graph] | None = None,
    temporal_schemas: Graph | Sequence[Graph] | None = None,
    **options: Any,
) -> Request:
    if logit_lengths is None:
        raise InvalidArgument("logit_lengths is missing")
    as_array = framework.as_array
    own = unit_schemas is not None or temporal_schemas is not None
    pack = framework.untraced(_pack) if own else _pack
    if band is not None and not isinstance(band, tuple):
        raise InvalidArgument("band is no treadle.Band; k2's ranges give Band(ranges[:, :, 0], R)")
    begin, width, end = band if band is not None else (None, 0, None)
    labels = Labels(
        as_array(targets),
        as_array(logit_lengths),
        as_array(target_lengths),
        as_array(begin),
        as_array(end),
        width,
        *pack("unit_schemas", unit_schemas, logit_lengths, inputs[0]),
        *pack("temporal_schemas", temporal_schemas, logit_lengths, inputs[0]),
    )
    encoded = describe(topology, framework.constants(options))
    return Request(framework, inputs, labels, encoded, topology)


def _pack(
    name: str, schemas: Graph | Sequence[Graph] | None, logit_lengths: Array, like: Array
) -> tuple[Array, Array]:
    """All arcs and their weights, in host memory. A lone schema serves every utterance."""
    if schemas is None:
        return None, None
    batch = len(logit_lengths)
    if not isinstance(schemas, Graph):
        schemas = Graph.stack(schemas)
    elif not schemas.is_batch:
        schemas = Graph.stack([schemas] * batch)
    if len(schemas) != batch:
        raise InvalidArgument(f"there are {len(schemas)} {name} for {batch} utterances")
    table = framework_of(like).as_array(schemas.table())
    return table, convert(schemas.scores, table)
