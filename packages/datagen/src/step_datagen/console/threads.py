"""How long torch's threads spin for each other before they sleep."""

import os

_WAIT_VARIABLES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")


def limit_thread_spinning() -> None:
    """Call this before torch is imported, which is when OpenMP reads its variables.

    By default a thread spins for milliseconds. If another program has pushed its partner off a
    core, it so holds the very core that the partner needs, and training takes 4 to 6 times as
    long. A short spin still bridges the gap between two operations, which sleeping at once does
    not. A user who has set any of the variables keeps that choice.
    """
    if not any(name in os.environ for name in _WAIT_VARIABLES):
        os.environ["GOMP_SPINCOUNT"] = "1000"  # GNU's OpenMP, which torch has on Linux
        os.environ["KMP_BLOCKTIME"] = "0"  # LLVM's and Intel's, which count whole milliseconds
