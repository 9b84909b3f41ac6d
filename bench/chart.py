"""Draw the ratios from `python -m bench.race --json FILE` as an SVG bar chart."""

import argparse
import json
import math
from html import escape
from pathlib import Path

from bench.harness import times

WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 860, 290, 700, 76, 26, 16
PEER_NAMES = {"futures": "ProcessPoolExecutor"}
# The chart has its own backdrop, since the reader's colour scheme need not be the page's.
STYLE = """
svg { --page: #fff; --ink: #1f2328; --soft: #59636e; --grid: #d8dee4; --win: #0969da; --loss: #bc4c00 }
@media (prefers-color-scheme: dark) {
  svg { --page: #0d1117; --ink: #e6edf3; --soft: #9198a1; --grid: #30363d; --win: #4493f8; --loss: #f0883e }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink); dominant-baseline: central }
.title { font-size: 16px; font-weight: 600 }
.soft { fill: var(--soft) }
.end { text-anchor: end }
.middle { text-anchor: middle }
.page { fill: var(--page) }
.win { fill: var(--win) }
.loss { fill: var(--loss) }
.grid { stroke: var(--grid) }
.even { stroke: var(--ink) }
"""  # noqa: E501


def text(x, y, words, classes=""):
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{classes}">{escape(words)}</text>'


def draw(race):
    rows = [row for row in race["rows"] if row["floor"] and row["ratio"]]
    rows.sort(key=lambda row: -row["ratio"])
    ratios = [1, *(row["ratio"] for row in rows)]
    # Powers of two, with room beyond the longest bar on each side for its label.
    low, high = math.log2(min(ratios)), math.log2(max(ratios))
    margin = max(high - low, 1) / 7
    low, high = low - margin, high + margin

    def x_of(ratio):
        return LEFT + (RIGHT - LEFT) * (math.log2(ratio) - low) / (high - low)

    bottom = TOP + ROW * len(rows)
    height = bottom + 36
    title = "Speed of procpool against the best other pool for each workload"
    subtitle = f"Geometric mean {times(race['geometric_mean'])}. {race['machine']}. Log scale."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>{title}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
        text(16, 22, title, "title"),
        text(16, 44, subtitle, "soft"),
        text(RIGHT + 12, TOP - 12, "Best other pool"),
    ]
    for power in range(math.ceil(low), math.floor(high) + 1):
        x, kind = x_of(2**power), "grid" if power else "even"
        parts.append(f'<path class="{kind}" d="M{x:.1f} {TOP - 4}V{bottom + 4}"/>')
        parts.append(text(x, bottom + 16, f"{2**power:g}x", "soft middle"))
    for number, row in enumerate(rows):
        y, ratio = TOP + ROW * (number + 0.5), row["ratio"]
        start, end = sorted([x_of(1), x_of(ratio)])
        kind, label = ("win", (end + 5, "")) if ratio >= 1 else ("loss", (start - 5, "end"))
        parts += [
            text(LEFT - 10, y, row["title"].replace("`", ""), "end"),
            f'<rect class="{kind}" x="{start:.1f}" y="{y - BAR / 2:.1f}" '
            f'width="{end - start:.1f}" height="{BAR}"/>',
            text(label[0], y, times(ratio), label[1]),
            text(RIGHT + 12, y, PEER_NAMES.get(row["best_peer"], row["best_peer"]), "soft"),
        ]
    return "\n".join([*parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("svg", type=Path)
    args = parser.parse_args()
    race = json.loads(args.results.read_text())
    if race["geometric_mean"] is None:
        parser.error(f"{args.results} has no row that both procpool and a peer finished")
    args.svg.write_text(draw(race), encoding="utf-8")


if __name__ == "__main__":
    main()
