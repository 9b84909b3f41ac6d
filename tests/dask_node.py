"""A Dask scheduler or worker that binds only to the address that it is given.

    dask_node.py HOST                            a scheduler
    dask_node.py HOST SCHEDULER THREADS [CODE]   a worker, which first runs CODE

It prints its address when it is up, and ends when its input is closed.
"""

import asyncio
import os
import sys
import threading

from distributed import Scheduler, Worker


async def main(host, scheduler=None, threads=1, code=""):
    exec(code, {})
    where = {"host": host, "dashboard": False, "dashboard_address": f"{host}:0"}
    if scheduler:
        node = Worker(scheduler, nthreads=int(threads), memory_limit=0, **where)
    else:
        node = Scheduler(port=0, **where)
    async with node:
        print(node.address, flush=True)
        await node.finished()


def follow_parent():
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=follow_parent, daemon=True).start()
    asyncio.run(main(*sys.argv[1:]))
