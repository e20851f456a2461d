"""The readers that benchmarks/load.py compares, each with the settings worth trying.

A reader's `write(store, folder)` stores the clips its own way. Each of its `variants(folder,
store)` yields shuffled epochs without end, as torch tensors (codes, labels). None but vcodes is
asked to check a checksum.
"""

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, count, islice, repeat, tee

import numpy as np
import pyarrow as pa
import torch
from clip_sets import stored_clips
from torch.utils.data import DataLoader

import vcodes

BATCH = 256
os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"


def shuffled_batches(store):
    for epoch in count():
        order = np.random.default_rng(epoch).permutation(len(store))
        yield from map(np.sort, np.split(order, range(BATCH, len(order), BATCH)))


def endless(loader):
    return chain.from_iterable(repeat(loader))


def with_workers(clips, workers, **options):
    return endless(
        DataLoader(clips, num_workers=workers, persistent_workers=workers > 0, **options)
    )


def ahead(futures, depth):
    pending = deque(islice(futures, depth))
    while pending:
        yield pending.popleft().result()
        pending.extend(islice(futures, 1))


class Vcodes:
    name, folder = "vcodes.load", "shards"

    def write(self, store, folder):
        vcodes.shard(store, folder, progress=False)

    def variants(self, folder, store):
        return {"defaults": partial(self.epochs, folder)}

    def epochs(self, folder):
        for batch in endless(vcodes.load(folder / "train", BATCH)):
            yield batch["codes"], batch["label"]


class WebDataset(Vcodes):
    name = "webdataset"

    def variants(self, folder, store):
        return {f"{n} workers": partial(self.epochs, folder, store, n) for n in (0, 2)}

    def epochs(self, folder, store, workers):
        import webdataset as wds

        def decode(sample):  # Several times faster than the stock decoder's numpy.load.
            return np.frombuffer(sample["codes.npy"], np.uint8, offset=128), int(sample["cls"])

        tars = sorted(map(str, folder.glob("train/*.tar")))
        clips = wds.WebDataset(tars, shardshuffle=len(tars)).shuffle(1000).map(decode)
        return with_workers(clips.batched(BATCH), workers, batch_size=None)


class Lance:
    name, folder = "Lance take", "lance"

    def write(self, store, folder):
        import lance

        kind = pa.binary(store.version_record().code_bytes)
        schema = pa.schema({"codes": kind, "label": pa.int64()})

        def batches():
            for segment in store.segments:
                codes = store.segment_codes(segment)
                cells = pa.Array.from_buffers(kind, len(codes), [None, pa.py_buffer(codes)])
                labels = store.segment_rows(segment)["label"].combine_chunks()
                yield pa.record_batch([cells, labels], schema)

        lance.write_dataset(batches(), folder, schema)

    def variants(self, folder, store):
        return {f"{n} threads": partial(self.epochs, folder, store, n) for n in (1, 2, 4)}

    def epochs(self, folder, store, threads):
        import lance

        dataset, labels = lance.dataset(folder), torch.tensor(store.table(["label"]).label.values)
        size = store.version_record().code_bytes

        def take(rows):
            cells = dataset.take(rows, columns=["codes"])["codes"]
            cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
            codes = torch.from_numpy(np.frombuffer(cells.buffers()[1], np.uint8, len(rows) * size))
            return codes.view(len(rows), size), labels[rows]

        with ThreadPoolExecutor(threads) as pool:
            yield from ahead((pool.submit(take, rows) for rows in shuffled_batches(store)), 8)


class LitData:
    """Each item is one flat array, of the label and the codes: the cheapest kind to decode."""

    name, folder = "LitData", "litdata/items"

    def item_loader(self, size=None):
        return None

    def write(self, store, folder):
        from litdata.streaming import Cache

        folder.mkdir(parents=True)
        cache = Cache(str(folder), chunk_bytes="64MB", item_loader=self.item_loader())
        for number, (row, codes) in enumerate(stored_clips(store)):
            cache[number] = np.append(np.int64([row["label"]]).view(np.uint8), codes)
        cache.done()
        cache.merge()

    def variants(self, folder, store):
        return {f"{n} workers": partial(self.epochs, folder, store, n) for n in (0, 2)}

    def epochs(self, folder, store, workers):
        import litdata

        size = 8 + store.version_record().code_bytes
        clips = litdata.StreamingDataset(
            str(folder), item_loader=self.item_loader(size), shuffle=True
        )
        for batch in with_workers(clips, workers, batch_size=BATCH, collate_fn=np_stack):
            yield batch[:, 8:], batch[:, :8].contiguous().view(torch.int64)[:, 0]


class LitDataTokens(LitData):
    """LitData's path for language models, which maps its chunks and slices items out of them."""

    name, folder = "LitData tokens", "litdata/tokens"

    def item_loader(self, size=None):
        import litdata

        return litdata.TokensLoader(size)


def np_stack(items):
    return torch.from_numpy(np.array(items))


class TensorStore:
    """Zarr 3 with a chunk for each clip, in shards, uncompressed."""

    name, folder = "TensorStore", "zarr"

    def write(self, store, folder):
        import tensorstore as ts

        size = store.version_record().code_bytes
        chunks = {"chunk_shape": [1, size], "codecs": [{"name": "bytes"}]}
        metadata = {
            "shape": [len(store), size],
            "data_type": "uint8",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [8192, size]}},
            "codecs": [{"name": "sharding_indexed", "configuration": chunks}],
        }
        spec = {"driver": "zarr3", "kvstore": f"file://{folder}", "metadata": metadata}
        codes = np.concatenate([store.segment_codes(segment) for segment in store.segments])
        ts.open(spec, create=True).result().write(codes.reshape(-1, size)).result()

    def variants(self, folder, store):
        return {
            f"{mode} I/O, {n} ahead": partial(self.epochs, folder, store, mode, n)
            for mode in ("default", "memmap")
            for n in (1, 4)
        }

    def epochs(self, folder, store, mode, depth):
        import tensorstore as ts

        # The cache is for the shards' indexes, which are then never read again.
        context = {"cache_pool": {"total_bytes_limit": 16 * 2**20}, "file_io_mode": {"mode": mode}}
        spec = {"driver": "zarr3", "kvstore": f"file://{folder}", "context": context}
        array = ts.open(spec | {"recheck_cached_data": False}).result()
        labels = torch.tensor(store.table(["label"]).label.values)
        batches, wanted = tee(shuffled_batches(store))
        reads = ahead((array[rows].read() for rows in wanted), depth)
        for rows, codes in zip(batches, reads, strict=True):
            yield torch.from_numpy(codes), labels[rows]


class BareCopy(Vcodes):
    """No reader, but the machine's limit: a thread for each core copies rows of one array."""

    name = "copying alone"

    def variants(self, folder, store):
        return {"in memory": partial(self.epochs, store)}

    def epochs(self, store):
        codes = np.concatenate([store.segment_codes(segment) for segment in store.segments])

        def take(rows):
            return torch.from_numpy(codes[rows]), rows

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            yield from ahead((pool.submit(take, rows) for rows in shuffled_batches(store)), 4)


READERS = [WebDataset(), Lance(), LitData(), LitDataTokens(), TensorStore(), Vcodes()]
