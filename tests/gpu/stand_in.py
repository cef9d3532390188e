"""JAX's CPU as a card of 80 GB, whose worlds are stepped by the CPU's kernel."""

import inspect
from functools import partial

import jax
import numpy as np

from pocketrl.training.engines.gpu import copies, detect
from pocketrl.worlds import loop
from pocketrl.worlds.compiler import runner
from pocketrl.worlds.vector import WorldVectorEnv

STREAM = 0x5EA
INPUTS = tuple(inspect.signature(loop.run).parameters)[3:-1]


def install(replace=setattr, *, launcher=True):
    replace(detect, "find_gpu", lambda: jax.devices("cpu")[0])
    replace(detect, "gpu_bytes", lambda: 80 * 10**9)
    replace(copies, "stream_of", lambda context: STREAM)
    if launcher:
        replace(WorldVectorEnv, "launcher", _cpu_launcher)


def _cpu_launcher(envs, lent):
    batch = envs.batch
    own = {**dict(zip(INPUTS, batch.arguments, strict=False)), **batch.out._asdict()}
    own["short_rewards"] = np.zeros(batch.count, np.float32)
    pixels = batch.interface.inputs.kind == "image"

    def launch(command=loop.STEP, stream=0, **buffers):
        arrays = dict(own)
        for name, buffer in buffers.items():
            arrays[name] = np.ndarray(own[name].shape, own[name].dtype, np.asarray(buffer))
        outputs = tuple(arrays[name] for name in loop.Outputs._fields)
        arguments = *(arrays[name] for name in INPUTS), outputs
        runner(batch.world, "run", arguments, pixels=pixels)(0, batch.count, command)
        arrays["short_rewards"][:] = arrays["rewards"]

    launch.cells = partial(launch, loop.CELLS)
    return launch
