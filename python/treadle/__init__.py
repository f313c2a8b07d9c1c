"""Transducer losses for any topology, on NumPy arrays and PyTorch tensors.

PyTorch is imported only when a tensor is passed, or one of the names that need it is used.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from ._align import AlignedArc, Alignment, Joint, Segment, align
from ._bands import alignment_band, pruned_band
from ._call import Band
from ._core import Error, InvalidArgument, OptionError
from ._core import version as __version__
from ._draw import Picture, draw
from ._graph import Graph
from ._loss import check, joint_loss, transducer_loss
from ._pruned import pruned_loss, simple_loss
from ._schemas import compose, grid, temporal_schema, unit_schema
from ._speech import Review, SpeechModel, Suspect, Transcription, load_model
from ._topology import Step, Topology, step_names, template

if TYPE_CHECKING:
    from . import k2 as k2
    from . import nemo as nemo
    from . import torchaudio as torchaudio
    from ._modules import JointLoss as JointLoss
    from ._modules import TransducerLoss as TransducerLoss
else:
    _MODULE_CLASSES = "JointLoss", "TransducerLoss"
    _REPLACEMENTS = "k2", "nemo", "torchaudio"

    def __getattr__(name: str) -> Any:
        if name in _MODULE_CLASSES:
            return getattr(importlib.import_module("._modules", __name__), name)
        if name in _REPLACEMENTS:
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        """help() gets every name that is listed, so those that need PyTorch wait for it."""
        lazy = (*_MODULE_CLASSES, *_REPLACEMENTS) if "torch" in sys.modules else ()
        return sorted({*globals(), *lazy})


__all__ = [
    "AlignedArc",
    "Alignment",
    "Band",
    "Error",
    "Graph",
    "InvalidArgument",
    "Joint",
    "OptionError",
    "Picture",
    "Review",
    "Segment",
    "SpeechModel",
    "Step",
    "Suspect",
    "Topology",
    "Transcription",
    "__version__",
    "align",
    "alignment_band",
    "check",
    "compose",
    "draw",
    "grid",
    "joint_loss",
    "load_model",
    "pruned_band",
    "pruned_loss",
    "simple_loss",
    "step_names",
    "template",
    "temporal_schema",
    "transducer_loss",
    "unit_schema",
]
