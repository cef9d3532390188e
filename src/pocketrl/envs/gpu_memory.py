"""Asks the worlds' runner how much of the GPU's memory is free, since JAX cannot tell."""


def spare_gpu_bytes() -> int:
    from pocketrl.worlds.gpu.launcher import spare_bytes  # loads CUDA, or says what to install

    return spare_bytes()
