"""Models that take audio and text."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._align import Alignment, Joint, Segment

Audio: TypeAlias = str | os.PathLike[str] | NDArray[np.floating[Any]]
"""A file, or one channel of samples at the model's `sample_rate`."""
Transcript: TypeAlias = str | Sequence[int]
"""Text, or its labels."""


class Transcription(NamedTuple):
    text: str
    labels: list[int]


class Suspect(NamedTuple):
    """A place where the model hears other words, and finds the transcript's unlikely."""

    written: str
    heard: str
    start: float
    end: float
    cost: float


@dataclasses.dataclass(frozen=True)
class Review(Alignment):
    """An alignment, with how well the transcript fits."""

    misfit: float
    """The suspects' cost for each word of the transcript."""
    suspects: list[Suspect]


class SpeechModel:
    """What `load_model` returns. Calls on lists batch them by length, and keep their order."""

    def __init__(self, core: _core.Speech) -> None:
        self._core = core
        self.sample_rate = core.sample_rate
        self.frame_shift = core.frame_shift
        """Seconds between the encoder's frames."""
        self.tokens = core.tokens
        """Each label's name. Empty without a tokenizer."""
        self.options: dict[str, Any] = core.options
        """The blank, the topology and its options, as keyword arguments that go with `joint`."""

    def transcribe(self, audio: Sequence[Audio], *, beam: int = 0) -> list[Transcription]:
        """What is said in each recording. A `beam` of 0 is greedy search."""
        return [Transcription(*row) for row in self._core.transcribe(_rows(audio), beam)]

    def loss(self, audio: Sequence[Audio], transcripts: Sequence[Transcript]) -> list[float]:
        """Minus the log-probability of each transcript."""
        return self._core.score(_rows(audio, transcripts))

    def align(self, audio: Sequence[Audio], transcripts: Sequence[Transcript]) -> list[Review]:
        """Each transcript's timed words and tokens, and its suspect words."""
        steps = self._core.loss.step_names
        return [
            Review(*path, steps, misfit=misfit, suspects=[Suspect(*one) for one in suspects])
            for path, misfit, suspects in self._core.review(_rows(audio, transcripts), Segment)
        ]

    def encode(self, text: str) -> list[int]:
        """The text's labels. Punctuation that the model lacks has none."""
        return self._core.encode(text)

    def features(self, audio: Audio) -> NDArray[np.float32]:
        """The log-mel features, `[frames, mels]`."""
        return self._core.features(_rows([audio])[0])

    def joint(self, audio: Audio, transcript: Transcript) -> Joint:
        """The joint's inputs as a batch of one, for `treadle.joint_loss`, `align` or `draw`."""
        encoder, predictor, weight, bias, kind = self._core.joint(_rows([audio], [transcript])[0])
        return Joint(encoder, predictor, weight, bias, ("relu", "tanh", "sigmoid")[kind])


def load_model(
    name: str | os.PathLike[str],
    *,
    device: str = "auto",
    dtype: str | None = None,
    revision: str | None = None,
) -> SpeechModel:
    """Loads a Parakeet checkpoint, or a run of `treadle train`.

    Args:
        name: A folder, or else a name on the Hugging Face hub, which needs `huggingface_hub`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        dtype: Of the matrix products: by default `float32` on the CPU and `bfloat16` on a GPU.
        revision: A branch, tag or commit on the hub.
    """
    if Path(name).is_dir():
        if revision is not None:
            raise _core.OptionError(f"revision is of no use with the folder {name}")
    elif isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        name = _download(name, revision)
    else:
        raise _core.InvalidArgument(f"{name} is neither a folder nor a hub name (OWNER/MODEL)")
    dtype = None if dtype is None else str(dtype).removeprefix("torch.")
    return SpeechModel(_core.Speech(os.fspath(name), str(device), dtype))


def _download(name: str, revision: str | None) -> str:
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise _core.Error(
            f"{name} is not a folder, and fetching it needs `pip install huggingface_hub`"
        ) from error
    wanted = ["*.json", "model*.safetensors", "tokenizer.model"]
    return str(snapshot_download(name, revision=revision, allow_patterns=wanted))


def _rows(
    audio: Sequence[Audio], transcripts: Sequence[Transcript] | None = None
) -> list[tuple[Any, ...]]:
    if isinstance(audio, (str, os.PathLike)) or getattr(audio, "ndim", 2) == 1:
        raise _core.InvalidArgument("audio is one recording; expected a list of them")
    if transcripts is not None and (isinstance(transcripts, str) or len(transcripts) != len(audio)):
        raise _core.InvalidArgument(f"expected a list of {len(audio)} transcripts")
    rows = []
    for index, one in enumerate(audio):
        said = None if transcripts is None else transcripts[index]
        sound = (
            (os.fsencode(one), None) if isinstance(one, (str, os.PathLike)) else (b"", _mono(one))
        )
        words = (said, None) if said is None or isinstance(said, str) else (None, list(said))
        rows.append((f"recording {index}", *sound, *words))
    return rows


def _mono(audio: Any) -> NDArray[np.float32]:
    samples = np.asarray(audio)
    if samples.ndim != 1 or samples.dtype.kind != "f" or not np.isfinite(samples).all():
        raise _core.InvalidArgument(
            f"the samples are {samples.dtype} {list(samples.shape)}; "
            "expected one channel of finite floating-point numbers"
        )
    return np.ascontiguousarray(samples, np.float32)
