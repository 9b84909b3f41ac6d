"""Plain jobs in bulk, through `submit` and streams on several threads at once."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.chaos import jobs
from bench.chaos.killer import require


def _bursts(numbers, random):
    """Cut the numbers into runs of very different lengths, since short ones take other paths."""
    while numbers:
        size = int(10 ** random.uniform(0, 4))
        yield numbers[:size]
        numbers = numbers[size:]


def _submit(trial, numbers):
    trial.collect_all({number: trial.submit(jobs.plain, number) for number in numbers})


def stream(trial, numbers, ordered=True, **options):
    function, seen = partial(jobs.plain, trial.ledger), []
    for result in trial.pool.results(function, iter(numbers), ordered=ordered, **options):
        require(result.input == numbers[result.index], f"job {result.input} has another's index")
        trial.end(result.input, result.error, result.ok and result.value == result.input)
        seen.append(result.input)
    require(not ordered or seen == sorted(seen), "an ordered stream was out of order")


def flood(trial, count):
    def feed(way, bursts):
        for burst in bursts:
            way(trial, burst)

    ways = [_submit, _submit, _submit, stream, stream, partial(stream, ordered=False)]
    shares = [range(first, count, len(ways)) for first in range(len(ways))]
    with ThreadPoolExecutor(len(ways)) as threads:
        list(threads.map(feed, ways, [list(_bursts(share, trial.random)) for share in shares]))
    trial.check_ran_once(range(count))
