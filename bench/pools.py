"""procpool and its peers behind one interface, each on its defaults, with spawned workers.

Each imports its library only when it is made, because the start-up row times that. For the same
reason this module imports nothing that a pool might need.
"""

import time

from bench import jobs


class Entrant:
    """The calls that the rows make, as a `concurrent.futures.Executor` spells them."""

    def submit_all(self, function, items):
        """Submit each item by itself, and give a callable for each that waits for its value."""
        submit = self.pool.submit
        return [submit(function, item).result for item in items]

    def call(self, function, item):
        return self.pool.submit(function, item).result()

    def map(self, function, items):
        return list(self.pool.map(function, items))

    def close(self):
        self.pool.shutdown()

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if error is None:  # Some broken pools never close; the harness ends them.
            self.close()


class Procpool(Entrant):
    def __init__(self, workers, **options):
        import procpool

        self.pool = procpool.Pool(workers, **options)


class Multiprocessing(Entrant):
    def __init__(self, workers):
        import multiprocessing

        self.pool = multiprocessing.get_context("spawn").Pool(workers)

    def submit_all(self, function, items):
        submit = self.pool.apply_async
        return [submit(function, (item,)).get for item in items]

    def call(self, function, item):
        return self.pool.apply(function, (item,))

    def map(self, function, items):
        return self.pool.map(function, items)

    def close(self):
        self.pool.close()
        self.pool.join()


class Futures(Entrant):
    def __init__(self, workers):
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        self.pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))


class Loky(Entrant):
    def __init__(self, workers):
        import loky

        self.pool = loky.get_reusable_executor(workers)


class Joblib(Entrant):
    submit_all = None  # joblib has no futures.

    def __init__(self, workers):
        import joblib

        self.pool = joblib.Parallel(workers or -1)
        self.delayed = joblib.delayed

    def call(self, function, item):
        return self.map(function, [item])[0]

    def map(self, function, items):
        return self.pool(map(self.delayed(function), items))

    def close(self):
        from joblib.externals.loky import get_reusable_executor

        get_reusable_executor(reuse=True).shutdown()


class Mpire(Multiprocessing):
    def __init__(self, workers):
        import mpire

        # Without keep_alive it starts new workers for every call, and so is never warm.
        self.pool = mpire.WorkerPool(workers, start_method="spawn", keep_alive=True)

    def map(self, function, items):
        return self.pool.map(function, items, concatenate_numpy_output=False)

    def close(self):
        self.pool.stop_and_join()
        self.pool.terminate()


class Pebble(Entrant):
    def __init__(self, workers):
        import multiprocessing

        import pebble

        size = {"max_workers": workers} if workers else {}
        self.pool = pebble.ProcessPool(context=multiprocessing.get_context("spawn"), **size)

    def submit_all(self, function, items):
        submit = self.pool.schedule
        return [submit(function, (item,)).result for item in items]

    def call(self, function, item):
        return self.pool.schedule(function, (item,)).result()

    def map(self, function, items):
        return list(self.pool.map(function, items).result())

    close = Multiprocessing.close


class Serial(Entrant):
    """No pool at all, for scale."""

    def __init__(self, workers):
        pass

    def map(self, function, items):
        return list(map(function, items))

    def close(self):
        pass


POOLS = {
    "procpool": Procpool,
    "multiprocessing": Multiprocessing,
    "futures": Futures,
    "loky": Loky,
    "joblib": Joblib,
    "mpire": Mpire,
    "pebble": Pebble,
    "serial": Serial,
}


def warm(name, workers, modules=(), **options):
    """A pool in which every worker has run a job and imported `modules`."""
    from functools import partial

    entrant = POOLS[name](workers, **options)
    pids = set()
    while len(pids) < (1 if name == "serial" else workers):
        pids.update(entrant.map(partial(jobs.warm_up, modules), range(2 * workers)))
    return entrant


def start_up(name, workers):
    """The seconds to import a pool, start it, run eight jobs and shut it down."""
    start = time.perf_counter()
    with POOLS[name](workers) as entrant:
        answer = entrant.map(jobs.increment, range(8))
    seconds = time.perf_counter() - start

    from bench.harness import check

    check(answer, list(range(1, 9)))
    return seconds
