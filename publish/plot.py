"""A line chart as SVG, with a logarithmic vertical axis."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

WIDTH, HEIGHT = 640, 400
LEFT, RIGHT, TOP, BOTTOM = 70, 590, 20, 345
COLOURS = "#6b7280", "#2563eb", "#d9480f", "#15803d", "#9333ea", "#0e7490"


class Point(NamedTuple):
    x: float
    y: float
    label: str = ""


def draw(lines: Mapping[str, Sequence[Point]], x_title: str, y_title: str) -> str:
    """Each line has its name in the legend. Every `x` and `y` must be positive."""
    every = [point for points in lines.values() for point in points]
    xs, ys = [point.x for point in every], [point.y for point in every]
    least_x, most_x, least_y, most_y = min(xs) * 0.96, max(xs) * 1.04, min(ys) / 1.3, max(ys) * 1.3

    def across(x: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (x - least_x) / (most_x - least_x), 1)

    def down(y: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * math.log(y / least_y, most_y / least_y), 1)

    step = _round_numbers((most_x - least_x) / 9, most_x)[0]
    levels = _round_numbers(least_y, most_y)
    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for y in levels[:: len(levels) // 15 * 3 or 1] or (min(ys), max(ys)):
        parts += [
            f'<path d="M{LEFT} {down(y)}H{RIGHT}" stroke="#e5e7eb"/>',
            _text(LEFT - 8, down(y) + 4, f"{y:.3g}", "end"),
        ]
    for x in (step * count for count in range(math.ceil(least_x / step), math.floor(most_x / step) + 1)):
        parts += [f'<path d="M{across(x)} {TOP}V{BOTTOM}" stroke="#e5e7eb"/>', _text(across(x), BOTTOM + 18, f"{x:g}")]
    for number, ((name, points), colour) in enumerate(zip(lines.items(), COLOURS, strict=False)):
        corners = " ".join(f"{across(x)},{down(y)}" for x, y, _ in sorted(points))
        parts.append(f'<polyline points="{corners}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{across(x)}" cy="{down(y)}" r="4" fill="{colour}"/>' for x, y, _ in points]
        parts += [_text(across(x) + 6, down(y) - 8, label, "start", colour) for x, y, label in points if label]
        parts.append(_text(RIGHT, TOP + 14 + 20 * number, name, "end", colour))
    parts.append(_text((LEFT + RIGHT) / 2, HEIGHT - 14, x_title))
    parts.append(f'<g transform="rotate(-90)">{_text(-(TOP + BOTTOM) / 2, 20, y_title)}</g>')
    size = f'viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def _round_numbers(least: float, most: float) -> list[float]:
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
    return [number for power in powers for digit in (1, 2, 5) if least <= (number := digit * 10.0**power) <= most]


def _text(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#111827") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'
