"""A service that takes jobs, changes size, logs its results and drains on SIGTERM.

    python examples/service.py

It reads one command a line: `factor NUMBER`, `resize WORKERS` or `stats`. On SIGTERM, or at the end
of its input, it finishes the jobs that it has accepted.
"""

import logging
import signal
import sys
import threading

import procpool

DRAIN_TIMEOUT = "25s"

log = logging.getLogger("service")


@procpool.job(time_limit="1min", retry=procpool.Retry(2, on=procpool.WorkerCrashed))
def factor(number):
    if number < 2:
        raise ValueError(f"{number} has no prime factors")
    factors, divisor = [], 2
    while divisor * divisor <= number:
        if number % divisor:
            divisor += 1
        else:
            factors.append(divisor)
            number //= divisor
    return [*factors, number]


def obey(pool, command):
    match command.split():
        case ["factor", number]:
            job = pool.options(name=f"factor {number}").submit(factor, int(number))
            log.info("accepted %s as %s", job.name, job.id)
        case ["resize", workers]:
            pool.resize(int(workers))
        case ["stats"]:
            stats = pool.stats()
            log.info("%d workers, %d jobs pending", stats.workers, stats.pending)
        case _:
            raise ValueError("the commands are factor NUMBER, resize WORKERS and stats")


def log_results(results):
    for result in results:
        if result.ok:
            log.info("%s gave %s", result.name, result.value)
        else:
            log.error("%s failed: %r", result.name, result.error)


def stop_reading(number, frame):
    """The pool's own drain would leave the main thread waiting for its next line."""
    signal.signal(number, lambda *_: None)  # A repeat must not cut the drain short.
    raise SystemExit(128 + number)


def main():
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")
    signal.signal(signal.SIGTERM, stop_reading)
    with procpool.Pool(2, max_pending=1000) as pool:
        # It ends when the pool does, and Python waits for it, so every result is logged.
        threading.Thread(target=log_results, args=[pool.subscribe()]).start()
        try:
            for line in sys.stdin:
                try:
                    obey(pool, line)
                except (ValueError, procpool.QueueFull) as error:
                    log.warning("refused %r: %s", line.strip(), error)
        finally:
            log.info("taking no more jobs")
            pool.shutdown(wait=False, timeout=DRAIN_TIMEOUT)


if __name__ == "__main__":
    main()
