from datetime import datetime, timedelta

import pytest
import queue_jobs as jobs

from procpool.queue import Queue
from procpool.queue.periodic import next_tick


def test_an_interval_keeps_its_beat_and_skips_missed_ticks():
    assert next_tick("10s", "UTC", 100, 100.3) == 110
    assert next_tick("10s", "UTC", 100, 175) == 180


def test_cron_follows_its_time_zone_across_a_clock_change():
    now = datetime.fromisoformat("2030-03-30T12:00Z").timestamp()
    expected = datetime.fromisoformat("2030-03-31T09:00+02:00").timestamp()
    assert next_tick("0 9 * * *", "Europe/Paris", now, now) == expected
    assert next_tick("0 9 * * *", "Europe/Paris", expected, expected) == expected + 86400


def test_declaring_a_schedule_again_does_not_put_it_off(queue):
    first = queue.every("1h", jobs.add, [1])
    assert first.name == "queue_jobs:add [1]"
    assert queue.options(priority=1).every("1h", jobs.add, [1]) == first
    assert queue.every(timedelta(hours=2), jobs.add, [1]).next_at > first.next_at + 3500
    assert len(queue.schedules()) == 1
    assert queue.unschedule(first.name)
    assert not queue.unschedule(first.name)


@pytest.mark.parametrize(
    ("args", "keywords", "reason"),
    [
        (("soon", jobs.pid), {}, "a duration such as '10min' or a cron expression"),
        (("0 0 31 2 *", jobs.pid), {}, "cron expression"),
        ((0, jobs.pid), {}, "from 0.1 s"),
        (("1h", jobs.pid), {"timezone": "Mars"}, "timezone must be"),
        (("1h", "prune"), {"kwargs": {"older_than": "old"}}, "older_than must be"),
        (("1h", "prune"), {"kwargs": {"age": 1}}, "unexpected keyword argument 'age'"),
    ],
)
def test_a_bad_schedule_is_refused(tmp_path, args, keywords, reason):
    with Queue(tmp_path / "jobs.db") as queue:
        with pytest.raises((TypeError, ValueError), match=reason):
            queue.every(*args, **keywords)
        assert queue.schedules() == []
