"""A store's own codes as training data, and what the store forbids to train on."""

from collections.abc import Collection, Generator
from contextlib import closing
from itertools import chain, count, islice

import numpy as np
import pandas as pd
import torch

from vcodes.compressors import Compressor
from vcodes.membership import among, distinct
from vcodes.prefetch import prefetched
from vcodes.store import Store
from vcodes.store.state import TRAIN

_DECODED_TOGETHER = 8


class Replay:
    """The decoded codes of the training split, of the given task names or else of all.

    Each is decoded by its own version, unless a `decoder` is given for all.
    """

    def __init__(
        self,
        store: Store,
        tasks: Collection[str] | None,
        device: torch.device,
        seed: int,
        decoder: Compressor | None = None,
    ) -> None:
        training = [segment for segment in store.segments if segment.split == TRAIN]
        rows = store.rows(["clip_id", "task"], training)
        versions = np.repeat(
            [store.versions.index(s.version) for s in training], [s.live for s in training]
        )
        numbers = [n for n, name in enumerate(store.tasks) if tasks is None or name in tasks]
        chosen = np.flatnonzero(np.isin(rows["task"].to_numpy(), numbers))
        # By id first, so that the order does not depend on how segments happen to be cut.
        chosen = chosen[np.argsort(rows["clip_id"].to_numpy()[chosen])]
        chosen = np.random.default_rng(seed).permutation(chosen)
        self.store = store
        self.ids, self._versions = rows["clip_id"].to_numpy()[chosen], versions[chosen]
        self.tasks = [store.tasks[n] for n in np.unique(rows["task"].to_numpy()[chosen])]
        self._decoders = {
            number: decoder or store.compressor(store.versions[number]).to(device)
            for number in distinct(self._versions).tolist()
        }

    def __len__(self) -> int:
        return len(self.ids)

    def pixels(self, places: np.ndarray) -> torch.Tensor:
        """The clips at these places in the shuffled order, which repeats without end."""
        ids, versions = self.ids[places % len(self)], self._versions[places % len(self)]
        return torch.cat(
            [
                self._decoders[number].decode(self.store.codes(ids[versions == number]))
                for number in np.unique(versions).tolist()
            ]
        )

    def stream(self, taken: int, rank: int, ranks: int) -> Generator[torch.Tensor, None, None]:
        """One rank's clips after the first `taken`, decoded ahead in a thread.

        Batches begin at fixed places, so that a resumed run gets the very same pixels.
        """

        def batch(number: int) -> torch.Tensor:
            turns = np.arange(number * _DECODED_TOGETHER, (number + 1) * _DECODED_TOGETHER)
            return self.pixels(turns * ranks + rank)

        first, skipped = divmod(taken, _DECODED_TOGETHER)
        with closing(prefetched(batch, count(first), ahead=2, threads=1)) as batches:
            yield from islice(chain.from_iterable(batches), skipped, None)


def trainable(examples: pd.DataFrame, store: Store | None) -> tuple[pd.DataFrame, set[int]]:
    """The training examples, and the fingerprints of files that the store only holds out.

    A folder of test videos has no splits when it is read alone, so the store has the last word.
    """
    examples = examples[examples["split"] == TRAIN]
    if store is None:
        return examples, set()
    held_out = store.rows(["example", "_source"], (s for s in store.segments if s.split != TRAIN))
    trained = store.rows(["_source"], (s for s in store.segments if s.split == TRAIN))
    barred = held_out["_source"].filter(~among(held_out["_source"], trained["_source"]))
    allowed = ~among(examples["example"], held_out["example"])
    return examples[allowed], set(barred.unique().to_pylist())
