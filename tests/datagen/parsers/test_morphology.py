import gc
import signal

import numpy as np

from step_datagen.console.signals import handling_signals
from step_datagen.parsers.embedded.morphology import Clue, clues_of


class Stop(BaseException):
    pass


def test_no_signal_is_lost_while_clues_are_found():
    """numpy drops what a signal's handler raises while it takes a string out of an array."""
    words = np.arange(2)
    sentence = Clue(["she", "sings"], words), Clue(["PRP", "VBZ"], words)
    sentence += Clue(["nsubj", "root"], words), np.array([1, 1])
    raised, caught = 0, 0

    def stop(number, frame):
        nonlocal raised
        raised += 1
        raise Stop

    gc.disable()  # Python itself drops what is raised in a finalizer.
    try:
        with handling_signals([signal.SIGVTALRM], stop):
            for attempt in range(200):
                try:
                    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
                    while raised == attempt:
                        clues_of(*sentence)
                except Stop:
                    caught += 1
    finally:
        gc.enable()
    assert caught == raised == 200
