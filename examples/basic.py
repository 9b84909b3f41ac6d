"""Three ways to run jobs.

    python examples/basic.py

Workers do not run this script again, so it needs no `__main__` guard.
"""

import math
import os

import procpool


def count_primes(limit):
    return sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in range(2, limit))


def invert(x):
    if x == 13:
        os.abort()  # as a fault in C code would
    return 1 / x


# A list of values, from the shared pool.
print(procpool.map(count_primes, [10, 100, 1000, 10_000]))

# A result for each input. An error, or even a crash, costs only its own.
for result in procpool.results(invert, [2, 0, 13, 4], time_limit="10s"):
    print(result.input, result.value if result.ok else type(result.error).__name__)

# A pool of your own is a concurrent.futures.Executor.
with procpool.Pool(2) as pool:
    job = pool.options(priority=procpool.Priority.HIGH).submit(count_primes, 50_000)
    print(job.result())
