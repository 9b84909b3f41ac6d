"""Jobs on records, for the corner rows. `bench.corners` also runs this file as `__main__`."""

import os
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


def add(a: int, b: int):
    return a + b


def divide(a: int, b: int):
    return {"quotient": a // b, "remainder": a % b, "unit": "each"}


def weigh(customer, items):
    return {"city": customer["address"]["city"], "weight": sum(item["kg"] for item in items)}


def count_words(text: str):
    return text.count(" ") + 1


def size_of(path):
    return os.path.getsize(path)


def mostly_raise(x: int):
    if x % 10:
        raise ValueError(x)
    return x
