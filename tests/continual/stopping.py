from contextlib import suppress
from itertools import count

import safetensors.torch

from vcodes.continual.run import Run


def final_weights(run):
    saved = safetensors.torch.load((run / "training/classifier.checkpoint").read_bytes()[32:])
    timed = ("place/", "model/updates")
    return {name: tensor.tolist() for name, tensor in saved.items() if name not in timed}


def figures(result):
    return result.model_dump(exclude={"seconds", "updates_a_second"})


def assert_stops_change_nothing(learn, folder, monkeypatch, settings):
    """A run that is stopped once before each of its checkpoints ends as an undisturbed one."""
    whole, save, turns = learn("whole", **settings), Run._save, count()

    def every_other(run, optimiser):
        if next(turns) % 2:
            raise KeyboardInterrupt
        save(run, optimiser)

    monkeypatch.setattr(Run, "_save", every_other)
    stops, resumed = -1, None
    while resumed is None:
        stops += 1
        with suppress(KeyboardInterrupt):
            resumed = learn("stopped", **settings)
    assert stops >= 4
    assert final_weights(folder / "stopped") == final_weights(folder / "whole")
    assert figures(resumed) == figures(whole)
