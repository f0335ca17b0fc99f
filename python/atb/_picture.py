"""A plan as an SVG picture. Each step is a row: its place in the graph, then the workspace."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from atb import Plan, _atb
from atb._console import printable
from atb._records import PlanContents, PlanTensor

# In pixels.
_MARGIN, _TOP, _ROW, _BOX_HEIGHT, _LANE, _GAP = 16, 84, 46, 34, 8, 24
_BOX_WIDTH, _MEMORY_WIDTH, _LETTER = 560, 480, 6.7
_COLOURS = ("#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#499894", "#9c755f", "#b6992d")
_STYLE = """
text { font: 11px monospace; fill: #1a1a1a }
.heading { font: bold 14px sans-serif }
.faint { fill: #666 }
path { fill: none; stroke-width: 1.5 }
"""


@dataclass(frozen=True)
class _Row:
    heading: str
    detail: str
    fill: str
    reads: list[int]
    writes: list[int]


def draw(plan: Plan, title: str) -> str:
    contents = _atb.plan_contents(plan)
    rows, first_step = _rows(contents)
    edges = _edges(rows)
    lanes = _lanes(edges)
    left = _MARGIN + _LANE * (max(lanes.values(), default=-1) + 2)
    memory = left + _BOX_WIDTH + _GAP
    width, height = memory + _MEMORY_WIDTH + _MARGIN, _TOP + _ROW * len(rows) + _MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}">',
        f"<title>{_safe(title)}</title><style>{_STYLE}</style>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(left, 28, title, _BOX_WIDTH * 0.8, "heading"),
        _text(left, 46, f"{len(contents.steps)} steps, from top to bottom", _BOX_WIDTH, "faint"),
        *_draw_edges(contents, edges, lanes, left),
        *_draw_rows(rows, left),
        *_draw_workspace(plan, contents, memory, first_step),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _rows(contents: PlanContents) -> tuple[list[_Row], int]:
    """The inputs, the steps and the outputs; and the row of the first step."""
    tensors = list(enumerate(contents.tensors))
    rows = [
        _Row(f"input {t.name}", _type(t), "#e8f3e4", [], [i])
        for i, t in tensors
        if t.place == "input"
    ]
    first_step = len(rows)
    for number, step in enumerate(contents.steps):
        results = ", ".join(_type(contents.tensors[i]) for i in step.writes)
        fill = "#dce8f5" if step.float_operations or step.integer_operations else "#f3f3f3"
        reads = [i for i in step.reads if contents.tensors[i].place != "constant"]
        heading, detail = f"{number}  {step.covers}", f"{step.kernel} -> {results}"
        rows.append(_Row(heading, detail, fill, reads, step.writes))
    rows += [
        _Row(f"output {t.name}", _type(t), "#fbeedd", [i], [])
        for i, t in tensors
        if t.place == "output"
    ]
    return rows, first_step


def _edges(rows: list[_Row]) -> dict[int, list[int]]:
    """For each tensor that is handed on, the rows that touch it, in order."""
    touches: dict[int, list[int]] = {}
    for number, row in enumerate(rows):
        for tensor in dict.fromkeys(row.reads + row.writes):
            touches.setdefault(tensor, []).append(number)
    return {tensor: numbers for tensor, numbers in touches.items() if len(numbers) > 1}


def _lanes(edges: dict[int, list[int]]) -> dict[int, int]:
    """A lane beside the boxes for each tensor that passes one, shared where rows allow."""
    lanes = {}
    free: list[int] = []
    taken: list[tuple[int, int]] = []  # The last row, and the lane.
    for tensor, rows in edges.items():
        if rows[-1] == rows[0] + 1:
            continue
        while taken and taken[0][0] <= rows[0]:
            heapq.heappush(free, heapq.heappop(taken)[1])
        lanes[tensor] = heapq.heappop(free) if free else len(taken)
        heapq.heappush(taken, (rows[-1], lanes[tensor]))
    return lanes


def _draw_edges(
    contents: PlanContents, edges: dict[int, list[int]], lanes: dict[int, int], left: int
) -> Iterator[str]:
    for tensor, (first, *others) in edges.items():
        path = ""
        if others[0] == first + 1:
            x, y = left + 30 + 12 * (tensor % len(_COLOURS)), _y(others[0])
            path += f"M{x} {_y(first) + _BOX_HEIGHT}V{y}m-3 -5l3 5l3 -5"
            others = others[1:]
        if others:
            x, shift = left - _LANE * (lanes[tensor] + 2) + 2, 4 * (lanes[tensor] % 4)
            path += f"M{left} {_y(first) + _BOX_HEIGHT - 5}H{x}V{_y(others[-1]) + 6 + shift}"
            path += "".join(f"M{x} {_y(row) + 6 + shift}H{left}m-5 -3l5 3l-5 3" for row in others)
        tip = _tip(contents.tensors[tensor])
        yield f'<path d="{path}" stroke="{_colour(tensor)}"><title>{tip}</title></path>'


def _draw_rows(rows: list[_Row], left: int) -> Iterator[str]:
    for number, row in enumerate(rows):
        y = _y(number)
        yield (
            f"<g><title>{_safe(row.heading)}</title>"
            f'<rect x="{left}" y="{y}" width="{_BOX_WIDTH}" height="{_BOX_HEIGHT}" rx="4" '
            f'fill="{row.fill}" stroke="#999"/>'
            + _text(left + 8, y + 14, row.heading, _BOX_WIDTH - 16)
            + _text(left + 8, y + 28, row.detail, _BOX_WIDTH - 16, "faint")
            + "</g>"
        )


def _draw_workspace(plan: Plan, contents: PlanContents, left: int, first_row: int) -> Iterator[str]:
    size = plan.workspace_bytes
    yield _text(left, 28, f"workspace: {size:,} bytes", _MEMORY_WIDTH, "heading")
    yield _text(left, 46, f"lower bound {plan.workspace_lower_bound:,}", _MEMORY_WIDTH, "faint")
    top, height = _y(first_row), _ROW * len(contents.steps) - (_ROW - _BOX_HEIGHT)
    if size == 0 or height <= 0:
        return
    yield _text(left, top - 6, "byte 0", _MEMORY_WIDTH, "faint")
    end = f"{size:,}"
    yield _text(left + _MEMORY_WIDTH - _LETTER * len(end), top - 6, end, _MEMORY_WIDTH, "faint")
    yield f'<rect x="{left}" y="{top}" width="{_MEMORY_WIDTH}" height="{height}" fill="#f6f6f6"/>'
    for index, tensor in enumerate(contents.tensors):
        if tensor.place not in ("workspace", "scratch"):
            continue
        x = left + _MEMORY_WIDTH * tensor.offset / size
        width = max(_MEMORY_WIDTH * tensor.bytes / size, 1)
        # From the middle of the step that writes it to the middle of the last that reads it, so
        # that a result which takes an operand's place follows it rather than hides it.
        y = _y(first_row + tensor.first_step)
        bottom = _y(first_row + tensor.last_step) + _BOX_HEIGHT
        if tensor.first_step < tensor.last_step:
            y, bottom = y + _BOX_HEIGHT // 2, bottom - _BOX_HEIGHT // 2
        colour = "#aaa" if tensor.place == "scratch" else _colour(index)
        yield (
            f"<g><title>{_tip(tensor)}</title>"
            f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{bottom - y}" '
            f'fill="{colour}" fill-opacity="0.4" stroke="{colour}"/>'
            + _text(x + 4, y + 14, tensor.name, width - 8)
            + "</g>"
        )


def _y(row: int) -> int:
    return _TOP + _ROW * row


def _colour(tensor: int) -> str:
    return _COLOURS[tensor % len(_COLOURS)]


def _type(tensor: PlanTensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}"


def _tip(tensor: PlanTensor) -> str:
    return _safe(f"{tensor.name}: {_type(tensor)}, {tensor.bytes:,} bytes")


def _text(x: float, y: float, text: str, width: float, style: str = "") -> str:
    """Is shortened if it is wider than `width`."""
    text, room = printable(text), int(width / _LETTER)
    if len(text) > room:
        if room < 5:
            return ""
        start = room // 2 if room > 30 else 0  # Names in a model tend to start alike.
        text = f"{text[:start]}…{text[start + 1 - room :]}"
    return f'<text x="{x:.1f}" y="{y}" class="{style}">{escape(text)}</text>'


def _safe(text: str) -> str:
    return escape(printable(text))
