"""Architectures. Importing a module registers its names for settings and model files."""

from triplegan.nets import (  # noqa: F401
    backbones,
    compact,
    complement,
    dcgan,
    dinov2,
    frozen,
    mnist,
    projection,
    shake_shake,
    thirteen,
    wrappers,
)
