"""The comparison as stacked bars, in SVG."""

from html import escape

COLOURS = {
    "done": "#2b7a5b",
    "in review": "#4f8fc7",
    "failed openly": "#8b9198",
    "paid twice": "#c9741a",
    "false success": "#b3261e",
}
_WIDTH, _LEFT, _BARS, _ROW, _GAP, _TOP = 860, 276, 560, 26, 16, 104


def chart(rows, tickets, finishable):
    """`rows` are grouped by agent, and each has `agent`, `setup` and `endings`."""
    parts = [
        _text(24, 32, f"How {tickets} refund tickets end, under the same faults", 'font-size="18" font-weight="600"'),
        _text(24, 53, f"The model is scripted. {finishable} tickets can be finished without a person.", 'fill="#555"'),
    ]
    for number, (ending, colour) in enumerate(COLOURS.items()):
        x = _LEFT + number * 114
        parts += [f'<rect x="{x}" y="73" width="12" height="12" fill="{colour}"/>', _text(x + 17, 84, ending)]
    y, agent = _TOP - _GAP, None
    for row in rows:
        if row.agent != agent:
            y, agent = y + _GAP, row.agent
            parts.append(_text(24, y + 16, agent, 'font-weight="600"'))
        parts.append(_text(_LEFT - 10, y + 16, row.setup, 'text-anchor="end"'))
        x = _LEFT
        for ending, colour in COLOURS.items():
            if count := row.endings[ending]:
                width = count * _BARS / tickets
                parts.append(f'<rect x="{x:.1f}" y="{y}" width="{width - 1:.1f}" height="22" fill="{colour}"/>')
                parts.append(_text(x + width / 2, y + 16, count, 'text-anchor="middle" fill="#fff"'))
                x += width
        y += _ROW
    size = f'width="{_WIDTH}" height="{y + 20}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {y + 20}" role="img"',
            ' font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="#1c1c1c">',
            f'<rect {size} fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(str(words))}</text>'
