"""A signal after a run's last step is not lost."""

import signal

import pytest

from step_trainer import FinetuneSettings, finetune
from step_trainer.checkpoints import TrainingFolder
from tests.trainer.small_models import same_weights

PAIRS = [("a b", "b a")]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("epochs", [2, 9], ids=["at the last step", "ending early"])
def test_a_signal_during_the_last_save_stops_the_run(
    plain_model, tmp_path, monkeypatch, number, epochs
):
    def tune(out):
        # Nothing is learnt, so no epoch beats the first.
        settings = FinetuneSettings(recipe="fast", epochs=epochs, learning_rate=0)
        return finetune(plain_model, PAIRS, settings, dev=PAIRS, out=out)

    real, saved = TrainingFolder.save, []

    def signalled(folder, model, optimizers, state, *rest):
        signal.raise_signal(number)
        real(folder, model, optimizers, state, *rest)
        saved.append(state.step)

    with monkeypatch.context() as patch, pytest.raises((SystemExit, KeyboardInterrupt)) as stop:
        patch.setattr(TrainingFolder, "save", signalled)
        tune(tmp_path)
    assert stop.type is KeyboardInterrupt if number == signal.SIGINT else stop.value.code == 143
    assert saved == [min(epochs, 5)]
    assert same_weights(tune(tmp_path), tune(None))
