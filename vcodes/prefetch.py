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
    pool = ThreadPoolExecutor(threads, "vcodes")
    try:
        yield from in_order((pool.submit(make, item) for item in items), ahead)
    finally:
        pool.shutdown(cancel_futures=True)


def in_order(futures: Iterable[Future[B]], ahead: int) -> Generator[B, None, None]:
    """Each one's result, taken once `ahead` more have been drawn."""
    pending: deque[Future[B]] = deque()
    for future in futures:
        pending.append(future)
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
