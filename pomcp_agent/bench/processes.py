"""Local worker processes."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import loky

from pomcp_agent.errors import PomcpError

_SINGLE_THREADED = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
# loky takes a growth of 300 MB for a leak, and would restart a worker that has prepared a model.
_ENVIRONMENT = _SINGLE_THREADED | {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}


def _start_worker(parent: int) -> None:
    """Ctrl-C is the parent's to handle, and a worker must not outlive a killed parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def process_pool(count: int) -> Iterator[Any]:
    pool = loky.ProcessPoolExecutor(
        count, env=_ENVIRONMENT, initializer=_start_worker, initargs=(os.getpid(),)
    )
    try:
        yield pool
    except loky.BrokenProcessPool as error:
        raise PomcpError(f"a worker process died: {str(error).splitlines()[0]}") from error
    finally:
        pool.shutdown(kill_workers=True)
