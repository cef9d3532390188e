"""The runner on an NVIDIA card. Nothing imports this package until a GPU is asked for."""

import warnings

import numpy as np

from pocketrl.base.errors import needs_extra

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 wants it, and NumPy 2.5 dropped it
# Numba remarks on every small batch, and on records that begin alike. Neither is the user's doing.
warnings.filterwarnings("ignore", r"Grid size \d+ will|Record.* has been considered a subtype")
with needs_extra("gpu"):
    import numba_cuda  # noqa: F401
