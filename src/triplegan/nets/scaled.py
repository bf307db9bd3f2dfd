"""The base of the papers' architectures: a width multiplier, and constraints on the input size."""

from pydantic import PositiveFloat

from triplegan.nets.base import InputSpec, NetworkConfig
from triplegan.utils.errors import UserError
from triplegan.utils.settings import setting


class ScaledNetwork(NetworkConfig):
    scale: PositiveFloat = setting("Width multiplier of the hidden layers; 1 is the published network.", 1.0)

    def scale_width(self, width: int) -> int:
        return max(1, round(width * self.scale))

    def check_input_size(self, shape: InputSpec, min_side: int = 1, multiple: int = 1) -> None:
        if any(side < min_side or side % multiple for side in (shape.height, shape.width)):
            constraint = f"multiples of {multiple}" if multiple > 1 else f"at least {min_side} pixels"
            raise UserError(
                f"The network '{self.name}' cannot take {shape.height}x{shape.width} images: their sides "
                f"must be {constraint}. Use --size 32, or omit --preset to get networks that fit the data."
            )
