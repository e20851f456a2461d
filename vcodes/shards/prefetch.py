"""A `map` that works a bounded way ahead, in threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def prefetched(
    make: Callable[[A], B], items: Iterable[A], ahead: int, threads: int
) -> Generator[B, None, None]:
    """`make(item)` for each item in turn, with up to `ahead` more under way."""
    if not ahead:
        yield from map(make, items)
        return
    pending: deque[Future[B]] = deque()
    pool = ThreadPoolExecutor(threads, "vcodes")
    try:
        for item in items:
            pending.append(pool.submit(make, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
