"""The shared thread pool. Compiled code releases the GIL, so threads use all cores."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from functools import cache

import numba

from bnppl.utils.errors import InputError

_WORKER_NAME = "bnppl-worker"
_POLL_SECONDS = 0.1


def get_thread_count() -> int:
    """Return the number of threads: one per core, unless NUMBA_NUM_THREADS is lower."""
    return int(numba.config.NUMBA_NUM_THREADS)


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    # One for each process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(get_thread_count(), thread_name_prefix=_WORKER_NAME)


def check_executor(executor: object) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"executor is a {type(executor).__name__}. Pass a concurrent.futures.Executor, "
            "such as ProcessPoolExecutor() or, for Dask, client.get_executor()."
        )


def map_parallel[T, R](task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Run tasks on all cores and yield their results in order.

    Keep each task under a second: Ctrl-C cancels those not yet started and waits for the rest.
    A call from within a task runs in that task's thread.
    """
    items = list(items)
    if len(items) == 1 or _is_worker_thread():
        return map(task, items)
    return _get_thread_pool(os.getpid()).map(task, items)


def run_interruptibly[R](task: Callable[[], R]) -> R:
    """Run a long `task` in a daemon thread, so that it delays neither Ctrl-C nor Python's exit."""
    future: Future[R] = Future()

    def run_task() -> None:
        try:
            future.set_result(task())
        except BaseException as error:  # noqa: BLE001
            future.set_exception(error)

    threading.Thread(target=run_task, daemon=True).start()
    while not wait([future], _POLL_SECONDS).done:
        # Python joins the pool before it runs `atexit`, so no public hook is early enough.
        if _is_worker_thread() and vars(threading)["_SHUTTING_DOWN"]:
            raise SystemExit
    return future.result()


def _is_worker_thread() -> bool:
    return threading.current_thread().name.startswith(_WORKER_NAME)
