"""Launches a world's kernel, on arrays of its own or on those of another library."""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np
from numba import cuda

from pocketrl.base.errors import PocketError
from pocketrl.worlds import loop
from pocketrl.worlds.batch import Batch
from pocketrl.worlds.gpu.compiler import ARRAYS, aligned, compile_kernel, kernel_source, signature

BLOCK = 64  # threads. A world needs many registers, and small blocks spread over the whole card.
SPARE_MEMORY = 0.9  # the share of the card's free memory that a batch or a run may take


def host_arrays(batch: Batch) -> dict[str, np.ndarray]:
    """Return views of a batch's arrays, in the kernel's order and with the kernel's types."""
    if not batch.world.portable:
        raise PocketError(
            f"The {batch.world.name} world keeps its state in tuples of arrays, so it steps only "
            "on the CPU. To put its trainer on a GPU, use --set device=gpu."
        )
    *inputs, outputs = batch.arguments
    arrays = dict(zip(ARRAYS, (*inputs, *outputs, np.zeros(batch.count, np.float32)), strict=True))
    for name, array in arrays.items():
        if aligned(array.dtype) != array.dtype:
            raise PocketError(
                f"A GPU cannot read the packed {name} of world {batch.world.name!r}. Make the "
                "dtype, and every dtype within it, with np.dtype([...], align=True)."
            )
    return {name: array.view(aligned(array.dtype)) for name, array in arrays.items()}


def spare_bytes() -> int:
    """Select the first card, and return what may be taken of the memory that no program holds."""
    if not cuda.is_available():
        raise PocketError(
            "A GPU was asked for, but CUDA finds none. Check that `nvidia-smi` lists a card, "
            "or use device=cpu."
        )
    # Numba would take whichever card was used last, and JAX has started every one.
    cuda.select_device(0)
    return int(SPARE_MEMORY * cuda.current_context().get_memory_info().free)


class Launcher:
    """Keeps a copy of a batch's arrays on the card, less those that each launch will be `lent`."""

    def __init__(self, batch: Batch, lent: Collection[str] = ()) -> None:
        self.like = host_arrays(batch)
        own = {name: array for name, array in self.like.items() if name not in lent}
        needed = sum(array.nbytes for array in own.values())
        free = spare_bytes()
        if needed > free:
            most = int(batch.count * free / needed)
            raise PocketError(
                f"{batch.count:,} copies need {needed / 1e9:.3g} GB on the GPU, which has "
                f"{free / 1e9:.3g} GB to spare. Lower num_envs to {most:,}."
            )
        self.arrays = {name: cuda.to_device(array) for name, array in own.items()}
        source = kernel_source(batch.world, pixels=batch.interface.inputs.kind == "image")
        self._kernel = compile_kernel(source, signature(self.like))
        self.grid = -(-batch.count // BLOCK), min(batch.count, BLOCK)
        cuda.synchronize()  # later launches may be on a stream that does not wait for these copies

    def __call__(self, command: int = loop.STEP, stream: int = 0, **lent: Any) -> None:
        """Queue a command on a CUDA stream. Only the address of each `lent` array counts."""
        arrays = {**self.arrays, **{name: _borrow(lent[name], self.like[name]) for name in lent}}
        queue = _stream(stream) if stream else 0
        self._kernel[(*self.grid, queue)](command, *(arrays[name] for name in ARRAYS))

    def cells(self, stream: int = 0, **lent: Any) -> None:
        """Queue the writing of each copy's cell into `actions`."""
        self(loop.CELLS, stream, **lent)


def _borrow(buffer: Any, like: np.ndarray) -> Any:
    """Return a view of another library's memory on the card, with the shape and type of `like`."""
    return _view(buffer.__cuda_array_interface__["data"][0], like.shape, like.dtype)


# JAX lends the same few buffers and stream at every step. Wrapping them anew costs half a launch.
@functools.lru_cache(256)
def _view(address: int, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    layout = {"version": 2, "data": (address, False), "shape": shape, "typestr": dtype}
    return cuda.from_cuda_array_interface(layout)


@functools.cache
def _stream(handle: int) -> Any:
    return cuda.external_stream(handle)
