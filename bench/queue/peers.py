"""The same measurements of other queues, each on its default settings unless a comment says not."""

import asyncio
import multiprocessing
import time
from contextlib import asynccontextmanager

from bench.harness import check, cores, timed
from bench.jobs import increment
from bench.queue.places import empty_database


def _huey(path):
    from huey import SqliteHuey

    huey = SqliteHuey(filename=path, fsync=True)  # synchronous=FULL, as ours.
    return huey, huey.task()(increment)


def huey_singly(url, count):
    with empty_database(url) as path:
        huey, task = _huey(path)
        seconds, _ = timed(lambda: [task(n) for n in range(count)])
        check(huey.pending_count(), count)
        return seconds


def huey_finished(url, count):
    with empty_database(url) as path:
        huey, task = _huey(path)
        results = [task(n) for n in range(count)]
        huey.storage.close()
        consumer = huey.create_consumer(workers=cores(), worker_type="process")

        def drain():
            consumer.start()
            while huey.result_count() < count:
                time.sleep(0.02)

        seconds, _ = timed(drain)
        consumer.stop(graceful=True)
        check([result() for result in results], list(range(1, count + 1)))
        return seconds


def _in_processes(work, db):
    """Seconds for one forked process a core to run `work(db)`."""
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=lambda: _run(work(db))) for _ in range(cores())]
    started = time.perf_counter()
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return time.perf_counter() - started


def _run(coroutine):
    import uvloop

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(coroutine)


def _count(db, query):
    import psycopg

    with psycopg.connect(db) as connection:
        return connection.execute(f"SELECT count(*) FROM {query}").fetchone()[0]


async def _increment(x):
    return increment(x)


def _procrastinate(db):
    import procrastinate

    app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=db))
    return app, app.task(name="increment")(_increment)


def _procrastinate_fill(db, count, in_bulk):
    app, task = _procrastinate(db)
    with app.open():
        app.schema_manager.apply_schema()
        if in_bulk:
            seconds, _ = timed(task.batch_defer, *({"x": n} for n in range(count)))
        else:
            seconds, _ = timed(lambda: [task.defer(x=n) for n in range(count)])
    check(_count(db, "procrastinate_jobs"), count)
    return seconds


def procrastinate_singly(url, count):
    with empty_database(url) as db:
        return _procrastinate_fill(db, count, in_bulk=False)


def procrastinate_bulk(url, count):
    with empty_database(url) as db:
        return _procrastinate_fill(db, count, in_bulk=True)


def procrastinate_finished(url, count):
    async def work(db):
        app, _ = _procrastinate(db)
        async with app.open_async():
            await app.run_worker_async(wait=False, concurrency=10)  # Faster than its default, 1.

    with empty_database(url) as db:
        _procrastinate_fill(db, count, in_bulk=True)
        seconds = _in_processes(work, db)
        check(_count(db, "procrastinate_jobs WHERE status = 'succeeded'"), count)
        return seconds


@asynccontextmanager
async def _pgqueuer(db):
    import asyncpg
    from pgqueuer import AsyncpgDriver, Queries

    connection = await asyncpg.connect(db)
    try:
        yield Queries(AsyncpgDriver(connection))
    finally:
        await connection.close()


async def _pgqueuer_fill(db, count, in_bulk):
    async with _pgqueuer(db) as queries:
        await queries.install()
        started = time.perf_counter()
        if in_bulk:
            payloads = [b"%d" % n for n in range(count)]
            await queries.enqueue(["increment"] * count, payloads, [0] * count)
        else:
            for n in range(count):
                await queries.enqueue("increment", b"%d" % n)
        seconds = time.perf_counter() - started
    check(_count(db, "pgqueuer"), count)
    return seconds


def pgqueuer_singly(url, count):
    with empty_database(url) as db:
        return _run(_pgqueuer_fill(db, count, in_bulk=False))


def pgqueuer_bulk(url, count):
    with empty_database(url) as db:
        return _run(_pgqueuer_fill(db, count, in_bulk=True))


def pgqueuer_finished(url, count):
    from pgqueuer import QueueManager
    from pgqueuer.types import QueueExecutionMode

    async def work(db):
        async with _pgqueuer(db) as queries:
            manager = QueueManager(queries)

            @manager.entrypoint("increment")
            async def run(job):
                increment(int(job.payload))

            await manager.run(mode=QueueExecutionMode.drain)

    with empty_database(url) as db:
        _run(_pgqueuer_fill(db, count, in_bulk=True))
        seconds = _in_processes(work, db)
        check(_count(db, "pgqueuer_log WHERE status = 'successful'"), count)
        return seconds
