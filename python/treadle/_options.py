"""Options as one string, which a PyTorch operator can take and a cache can look up."""

import functools
from collections.abc import Iterable, Mapping

from . import _core

_SEPARATOR = "\x1e"

SIMPLE = "simple:"
"""Before encoded options, it names the simple loss that finds the band for theirs."""


def encode(options: Mapping[str, object]) -> str:
    """Spells each option as the command line does. None leaves an option at its default."""
    return _SEPARATOR.join(
        [f"{name}={_spell(value)}" for name, value in options.items() if value is not None]
    )


def decode(options: str) -> list[tuple[str, str]]:
    """Each option's name and text."""
    fields = [field.partition("=") for field in options.split(_SEPARATOR) if field]
    return [(name, value) for name, _, value in fields]


def _spell(value: object) -> str:
    if isinstance(value, (int, float)):
        return f"{value}".lower()
    if isinstance(value, str):
        return value
    if getattr(value, "requires_grad", False):
        raise _core.OptionError("an option gets no gradient; to learn a weight, give it to a Step")
    if isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0:
        return ",".join([_spell(item) for item in value])
    return f"{value}".lower()


@functools.lru_cache(maxsize=256)
def loss_for(options: str) -> _core.Loss:
    """The library's loss for encoded options. Raises OptionError."""
    if options.startswith(SIMPLE):
        return _core.simple_loss_of(loss_for(options.removeprefix(SIMPLE)))
    return _core.Loss(decode(options))
