"""The runner on an NVIDIA card. Nothing imports this package until a GPU is asked for."""

import warnings

import numpy as np

from pocketrl.base.errors import PocketError, needs_extra

# `compiler.compiling` patches a private function of this series. Another might pass the patch over
# and round otherwise than the CPU without a word. pyproject.toml has the same bounds.
NUMBA_CUDA = "0.30"

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 wants it, and NumPy 2.5 dropped it
# Numba remarks on every small batch, and on records that begin alike. Neither is the user's doing.
warnings.filterwarnings("ignore", r"Grid size \d+ will|Record.* has been considered a subtype")
with needs_extra("gpu"):
    import numba_cuda
if not numba_cuda.__version__.startswith(f"{NUMBA_CUDA}."):
    raise PocketError(
        f"The GPU's kernels need numba-cuda {NUMBA_CUDA}, but {numba_cuda.__version__} is "
        'installed. In pocketrl\'s folder, run: pip install ".[gpu]"'
    )
