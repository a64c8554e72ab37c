"""Draws the README's table of speed-ups as docs/speedups.svg.

./dev bench plot
"""

from __future__ import annotations

import re
from html import escape
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
_ROW = re.compile(
    r"^\| (?P<what>[^|]+) \| (?P<peer>[^|]+) \| \**(?P<ratio>[\d.]+)\N{MULTIPLICATION SIGN}", re.MULTILINE
)
_LABELS, _BARS, _LINE = 290, 400, 26


def drawing(readme: str) -> str:
    rows = [(re.sub(r"\[(.*?)\]\(.*?\)", r"\1", row["what"]), float(row["ratio"])) for row in _ROW.finditer(readme)]
    unit, height = _BARS / max(ratio for _, ratio in rows), _LINE * (len(rows) + 1) + 8
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for index, (what, ratio) in enumerate(rows):
        top, colour = 8 + index * _LINE, "#2a6fb0" if ratio >= 1 else "#9aa5b1"
        parts += [
            f'<text x="{_LABELS - 8}" y="{top + 14}" text-anchor="end">{escape(what)}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{ratio * unit:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{_LABELS + max(ratio, 1) * unit + 6:.0f}" y="{top + 14}">{ratio:.2f}&#215;</text>',
        ]
    peer = round(_LABELS + unit)
    parts.append(f'<line x1="{peer}" x2="{peer}" y1="2" y2="{height - _LINE}" stroke="#222" stroke-dasharray="3 3"/>')
    parts.append(f'<text x="{peer}" y="{height - 10}" text-anchor="middle">the peer&#8217;s speed</text>')
    size = f'width="{_LABELS + _BARS + 60}" height="{height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    (REPOSITORY / "docs/speedups.svg").write_text(drawing((REPOSITORY / "README.md").read_text()))
