"""A report as a notebook shows it.

It has no script or style sheet, and the timeline is an image, so it survives the sanitizer of an
untrusted notebook. Text takes the theme's colour, and the few others suit both light and dark.
"""

import base64
import html
import re
from typing import Any

from floodmark._cells import Cells

_MAX_FINDINGS = 5
_MAX_LINES = 5
_MAX_CODE_CHARACTERS = 80
_BLUE, _ORANGE, _GREY = "#3d8fd9", "#e0782f", "#8c8c8c"
_DIM = "opacity:0.72"
_CELL = "padding:1px 12px 1px 0;vertical-align:top;border:none"


def summary(report: dict[str, Any], cells: Cells) -> str:
    """The findings, then each device's timeline and the lines that held its peak."""
    findings = report["findings"]
    parts = [] if report["complete"] else [_div("<b>Incomplete: events are missing.</b>")]
    if all(finding["severity"] == "info" for finding in findings):
        parts.append(_div("<b>No problem was found.</b>"))
    parts += [_finding(finding, cells) for finding in findings[:_MAX_FINDINGS]]
    if more := len(findings[_MAX_FINDINGS:]):
        parts.append(_div(f"and {more} more, in <code>findings</code>", _DIM))
    parts += [_div(f"Warning: {_sentence(it, cells)}") for it in dict.fromkeys(report["warnings"])]
    totals = _largest_totals(report)
    parts += [_device(report, total, cells) for total in totals]
    parts += _unjudged(report, {total["process"] for total in totals})
    # The classes keep MathJax away from dollar signs in the user's text.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="max-width:760px;line-height:1.45">'
        f"{''.join(parts)}</div>"
    )


def _finding(finding: dict[str, Any], cells: Cells) -> str:
    word, colour = ("Note", _GREY) if finding["severity"] == "info" else ("Problem", _ORANGE)
    heading = f"<b>{word}: {html.escape(finding['kind'])}</b>"
    if (location := finding["location"]) and location["file"]:
        source = location["file"] + (f":{location['line']}" if location["line"] else "")
        heading += f" &ensp;{_place(source, cells)}"
    rows = [heading, _sentence(finding["summary"], cells), _sentence(finding["action"], cells)]
    style = f"border-left:3px solid {colour};padding-left:10px;margin:8px 0"
    return _div("".join(map(_div, rows)), style)


def _largest_totals(report: dict[str, Any]) -> list[dict[str, Any]]:
    """For each device, the process with the highest peak there."""
    ranked = sorted(report["totals"], key=lambda total: total["peak_bytes"] or 0)
    return list({total["device"]: total for total in ranked}.values())[::-1]


def _device(report: dict[str, Any], total: dict[str, Any], cells: Cells) -> str:
    peak, process = total["peak_bytes"], report["processes"][total["process"]]
    remarks = []
    if len(report["processes"]) > 1:
        remarks.append(f"in pid {process['pid']}, the highest of {len(report['processes'])}")
    if total["device"] == "cpu" and (before := process.get("before_recording_bytes")):
        remarks.append(f"on top of {_size(before)} from before recording")
    figure = "unknown" if peak is None else _size(peak)
    heading = f"Peak on {html.escape(total['device'])}: {figure}"
    parts = [_div(f'<b>{heading}</b> &ensp;<span style="{_DIM}">{"; ".join(remarks)}</span>')]
    if peak and total["timeline"]:
        parts.append(_timeline(total["timeline"], peak))
    if peak:
        parts.append(_lines(report, total, cells))
    return _div("".join(parts), "margin:10px 0")


def _timeline(timeline: dict[str, Any], peak: int) -> str:
    columns = timeline["max_bytes"]
    edge = "".join(f"V{100 - 100 * size / peak:.3g}h1" for size in columns)
    image = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 -2 {len(columns)} 103" '
        f'preserveAspectRatio="none"><path d="M0 100{edge}V100z" fill="{_BLUE}" '
        f'fill-opacity=".35" stroke="{_BLUE}" vector-effect="non-scaling-stroke"/></svg>'
    )
    duration = _duration(timeline["duration_ns"])
    return (
        f'<img src="data:image/svg+xml;base64,{base64.b64encode(image.encode()).decode()}" '
        f'alt="Live bytes over {duration}, from 0 up to {_size(peak)}" width="760" height="96" '
        'style="display:block;width:100%;height:96px;margin:4px 0 0">'
    ) + _div(f'0<span style="float:right">{duration}</span>', f"font-size:85%;{_DIM}")


def _lines(report: dict[str, Any], total: dict[str, Any], cells: Cells) -> str:
    here = (total["process"], total["device"])
    pools = [it for it in report["pools"] if (it["process"], it["device"]) == here and it["groups"]]
    tables = []
    if pools:
        pool = max(pools, key=lambda it: it["peak_bytes"])
        tensors = [
            (line["bytes_at_peak"], _place(line["name"] or "(no stack)", cells))
            for line in pool["groups"]["line"]
        ]
        tables.append(_table(f"Tensors at their own peak of {_size(pool['peak_bytes'])}", tensors))
    # A GPU's total knows only the segments that the tensors lie in.
    if not pools or total["device"] == "cpu":
        rows = [(line["bytes_at_peak"], _line(line, cells)) for line in total["lines"]]
        tables.append(_table("Live at the peak", rows))
    return "".join(tables)


def _table(title: str, rows: list[tuple[int, str]]) -> str:
    body = "".join(
        f'<tr style="background:none"><td style="{_CELL};text-align:right;white-space:nowrap">'
        f'{_size(size)}</td><td style="{_CELL};text-align:left">{place}</td></tr>'
        for size, place in rows[:_MAX_LINES]
        if size * 1000 >= rows[0][0]
    )
    return (
        _div(title, _DIM)
        + f'<table style="margin:0;font-size:inherit;color:inherit">{body}</table>'
    )


def _line(line: dict[str, Any], cells: Cells) -> str:
    function = None if line["function"] == "<module>" else line["function"]
    names = " · ".join(filter(None, [function, line["scope"], line["label"], line["pool"]]))
    place = _place(line["source"] or "(no line)", cells)
    return f'{place} &ensp;<span style="{_DIM}">{_text(names, cells)}</span>'


def _unjudged(report: dict[str, Any], processes: set[int]) -> list[str]:
    kinds: dict[str, dict[str, None]] = {}
    for entry in report["unjudged"]:
        if entry["process"] in processes:
            kinds.setdefault(entry["reason"], {})[entry["kind"]] = None
    return [
        _div(html.escape(f"Not judged, because {reason}: {', '.join(names)}."), _DIM)
        for reason, names in kinds.items()
    ]


def _place(source: str, cells: Cells) -> str:
    """With the line's code, since notebooks seldom show line numbers."""
    code = cells.code(source)
    if len(code) > _MAX_CODE_CHARACTERS:
        code = code[:_MAX_CODE_CHARACTERS] + "…"
    return _text(source, cells) + (f" &ensp;<code>{html.escape(code)}</code>" if code else "")


def _sentence(text: str, cells: Cells) -> str:
    return re.sub("`([^`]*)`", r"<code>\1</code>", _text(text, cells))


def _text(text: str, cells: Cells) -> str:
    return html.escape(cells.rename(text))


def _div(markup: str, style: str = "") -> str:
    return f'<div style="{style}">{markup}</div>' if style else f"<div>{markup}</div>"


def _size(size: int) -> str:
    for power, unit in [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")]:
        if size >= 1 << power:
            return f"{size / (1 << power):.2f} {unit}"
    return f"{size} B"


def _duration(ns: int) -> str:
    return f"{ns / 1e6:.1f} ms" if ns < 1e9 else f"{ns / 1e9:,.2f} s"
