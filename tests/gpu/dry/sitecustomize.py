"""With this folder on PYTHONPATH, every process has stand-ins for a card, for a dry run."""

import os

if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
    from tests.gpu.on_gpu import simulate

    simulate()
else:
    from tests.gpu.stand_in import install

    install()
