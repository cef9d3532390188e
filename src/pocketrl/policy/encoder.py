"""A layer that gives one image among other inputs an encoder of its own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pocketrl.base.arrays import Array, Namespace
from pocketrl.policy.layers import Conv, Dense, Flatten, Layer, LayerWeights, Pixels, Shape


@dataclass(frozen=True)
class Encoder(Layer):
    """Replace the image that begins at input `first`, and is in 0..1, by what `layers` make of it.

    They begin with `Pixels`. Of stacked frames, each is given the code of the whole stack. Their
    weights are named by position, as in `1.w`.
    """

    first: int
    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        own = (Layer.from_dict(each) if isinstance(each, dict) else each for each in self.layers)
        object.__setattr__(self, "layers", tuple(own))
        if not all(type(each) in (Conv, Dense, Flatten) for each in self.layers[1:]):
            raise ValueError("an encoder holds a layer that it cannot")

    @property
    def pixels(self) -> Pixels:
        if not isinstance(self.layers[0], Pixels):
            raise ValueError("an encoder does not begin with its pixels")
        return self.layers[0]

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "layers": [layer.to_dict() for layer in self.layers]}

    def last(self, shape: Shape) -> int:
        """Return the input before which the image ends."""
        return self.first + math.prod(self.pixels.output_shape(())) // math.prod(shape[:-1])

    def stages(self) -> Iterator[tuple[int, Layer, Shape]]:
        """Yield each layer after `Pixels`, with its position and the shape that enters it."""
        shape = self.pixels.output_shape(())
        for index, layer in enumerate(self.layers[1:], start=1):
            yield index, layer, shape
            shape = layer.output_shape(shape)

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {
            f"{index}.{name}": own
            for index, layer, entering in self.stages()
            for name, own in layer.weight_shapes(entering).items()
        }

    def output_shape(self, shape: Shape) -> Shape:
        *_, (_, layer, entering) = self.stages()
        (code,) = layer.output_shape(entering)
        return (*shape[:-1], shape[-1] - (self.last(shape) - self.first) + code)

    @staticmethod
    def own(weights: LayerWeights, index: int) -> LayerWeights:
        return {name[-1]: w for name, w in weights.items() if name[:-2] == str(index)}

    def __call__(self, xp: Namespace, weights: LayerWeights, x: Array) -> Array:
        last = self.last(x.shape[-self.pixels.axes :])
        code = self.pixels.arrange(xp, x[..., self.first : last])
        for index, layer, _ in self.stages():
            code = layer(xp, self.own(weights, index), code)
        if self.pixels.axes > 1:
            code = code[..., None, :].repeat(x.shape[-2], axis=-2)
        return xp.concatenate([x[..., : self.first], code, x[..., last:]], axis=-1)
