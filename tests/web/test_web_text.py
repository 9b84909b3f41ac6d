import pytest

from procpool.web import charts, text
from procpool.web.subject import Period


@pytest.mark.parametrize(
    "given",
    [
        "postgresql://me:QQQ@host/name",
        "postgresql://me:Q/Q@host/name",
        "redis://:QQQ@host",
        "postgresql://me:Q@Q@host/name",
        "postgresql://host/name?password=QQQ&sslmode=require",
        "host=here password='Q Q' user=me",
        "PGPASSWORD=QQQ psql",
        '{"password": "Q Q"}',
        r'{"password":"Q\"Q"}',
        r'["{\"password\": \"Q Q\"}"]',
        'password="QQQ',
        pytest.param(f"postgresql://me:{'Q' * 1500}@host/name", id="token"),
    ],
)
def test_passwords_are_masked(given):
    masked = text.job_text(given, 100)
    assert "Q" not in masked
    assert "***" in masked


def test_a_password_is_masked_wherever_a_long_argument_is_cut():
    for before in range(80):
        for after in range(80):
            value = f"{'a' * before} postgresql://me:{'Q' * 20}@host/{'b' * after}"
            assert "Q" not in text.job_text(text.call("f", [value], {}), 240), value


def test_other_text_is_kept():
    given = "http://host:8080/a@b: password authentication failed for me@host..."
    assert text.job_text(given, 100) == given


def test_a_port_is_not_taken_for_a_password():
    given = '["http://host:8080","me@host"]'
    assert text.job_text(given, 100) == given


def test_long_text_keeps_both_ends():
    assert text.job_text("start" + "-" * 10**6 + "close", 10) == "start … close"


def test_figures():
    assert list(map(text.number, [0, 0.0833, 99.96, 1234567])) == [
        "0",
        "0.0833",
        "100",
        "1,234,567",
    ]
    assert list(map(text.duration, [2e-7, 0.25, 90])) == ["0.2 µs", "250 ms", "1.5 min"]
    assert list(map(text.roughly, [-1, 0.2, 90, 3600, 86400 * 3])) == [
        *("0 s", "0 s", "90 s", "60 min", "3 d")
    ]


def test_bars_are_to_scale_but_one_failure_still_shows():
    chart = charts.throughput([Period(), Period(500_000, 0), Period(999_999, 1)], 15)
    assert chart.marks == ("1,000,000", "500,000")
    assert [bar[:3] for bar in chart.bars] == [(1, 50, 50), (2, 97, 100)]
    chart = charts.run_time([Period(2, 0, 30, 90)])
    assert chart.marks == ("2 min", "1 min")
    assert [bar[:3] for bar in chart.bars] == [(0, 25, 75)]
