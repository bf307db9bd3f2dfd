"""A classifier and a class-conditional generator from a few labeled images and many unlabeled ones."""

from typing import TYPE_CHECKING, Any

from triplegan.utils.errors import TripleGANWarning, UserError

if TYPE_CHECKING:
    from triplegan.estimator import TripleGAN

__all__ = ["TripleGAN", "TripleGANWarning", "UserError"]


def __getattr__(name: str) -> Any:
    if name == "TripleGAN":  # imported on first use, so that `triplegan --help` does not import torch
        from triplegan.estimator import TripleGAN

        return TripleGAN
    raise AttributeError(f"module 'triplegan' has no attribute {name!r}")
