"""The jobs of `bench.corners`, which also runs this file as `__main__` to stand for a script."""

from dataclasses import dataclass


@dataclass
class Order:
    number: int
    customer: str
    prices: list[float]


@dataclass
class Invoice:
    number: int
    total: float


def bill(order):
    return Invoice(order.number, sum(order.prices))


def shout(text):
    return text.upper()


def add_total(record):
    return {**record, "total": sum(record["prices"])}


def add_column(frame):
    return frame.assign(total=frame["price"] * frame["count"])


def mostly_raise(x):
    if x % 10:
        raise ValueError(x)
    return x
