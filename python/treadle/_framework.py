"""Choosing between NumPy and PyTorch without importing PyTorch."""

from collections.abc import Sequence
from typing import Any

from . import _numpy
from ._call import Array


def framework_of(array: Array) -> Any:
    """The module `_numpy` or `_torch`, which have the same functions."""
    if not hasattr(array, "requires_grad"):
        return _numpy
    from . import _torch

    return _torch


def to_numpy(array: Array) -> Array:
    return framework_of(array).to_numpy(array)


def first_tensor(*arrays: Array) -> Array:
    """The first that is a PyTorch tensor, or else the first."""
    return next((array for array in arrays if framework_of(array) is not _numpy), arrays[0])


def concatenate(arrays: Sequence[Array]) -> Array:
    """In PyTorch if any of them is a tensor, and then on the device of the first that is."""
    like = first_tensor(*arrays)
    if len({(type(array), getattr(array, "device", None)) for array in arrays}) > 1:
        arrays = [convert(array, like) for array in arrays]
    return framework_of(like).concatenate(arrays)


def convert(array: Array, like: Array) -> Array:
    """`array` in the framework of `like`, and on its device."""
    framework = framework_of(like)
    return to_numpy(array) if framework is _numpy else framework.convert(array, like)
