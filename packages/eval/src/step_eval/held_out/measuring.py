"""`held-out`: what is checked before a model is scored, and the folder of the result."""

import os
from pathlib import Path

from step_datagen import Instances, StepError
from step_datagen.console import validate
from step_datagen.storage import require_same
from step_eval.held_out.result import RESULT_FILE, HeldOutResult, HeldOutSettings, read_held_out


def measure_held_out(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    settings: HeldOutSettings = HeldOutSettings(),
    *,
    label: str | None = None,
    checkpoints: bool = False,
) -> HeldOutResult:
    """Score a pre-trained model on the test split of the instances in the folder `data`.

    The curve is that of the run's own dev scores or, with `checkpoints`, that of the kept
    checkpoints on these test instances.
    """
    settings = validate(settings)
    instances = Instances(data)
    if not instances.count("test"):
        raise StepError(f"{data} has no test instances. Use more text, or a higher --held-out.")
    earlier = _earlier_result(out)
    if earlier:
        _require_unchanged(earlier, "data", instances.fingerprint, "the instances have", out)

    # Importing torch takes seconds, which a mistake above should not have to wait for.
    import step_trainer
    from step_eval.heads.probing.step_models import name_of
    from step_eval.heads.resuming import resume_analysis, resume_settings
    from step_eval.held_out.scoring import require_matching_data, score_model
    from step_eval.held_out.section import save

    loaded = step_trainer.load(model, settings.device)
    require_matching_data(loaded, instances, model, data)
    fingerprint = loaded.fingerprint()
    asked = resume_settings(settings, model_weights=fingerprint, data=instances.fingerprint)
    if checkpoints:
        asked["checkpoints"] = True
    if earlier:
        _require_unchanged(earlier, "model_weights", fingerprint, "the model has", out)
        require_same(earlier.settings, asked, out)
        if not Path(out or "", "unfinished-held-out").exists():
            return earlier
    # Leaving this block removes the finished parts, also those that a kill left beside a result.
    with resume_analysis(out, "held-out", asked, ".json") as parts:
        if earlier:
            return earlier
        name = label or name_of(model)
        result = score_model(loaded, Path(model), name, instances, settings, asked, parts)
        if out is not None:
            save(result, Path(out))
        return result


def _earlier_result(out: str | os.PathLike[str] | None) -> HeldOutResult | None:
    if out is None or not Path(out, RESULT_FILE).exists():
        return None
    return read_held_out(Path(out, RESULT_FILE))


def _require_unchanged(
    earlier: HeldOutResult, setting: str, fingerprint: str, subject: str, out: object
) -> None:
    if earlier.settings.get(setting) != fingerprint:
        raise StepError(
            f"{out} has an earlier result, and {subject} changed since. Choose another --out."
        )
