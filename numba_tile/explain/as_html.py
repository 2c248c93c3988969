"""A report for a browser or a notebook. It has no scripts, and every text in it is escaped."""

import hashlib
from html import escape

from .as_text import as_text
from .drawings import draw
from .remarks import Remark
from .report import Line, Report
from .steps import Step

# Every rule is under `.tile-report`, and colours are translucent, to suit any notebook's theme.
_STYLE = """
& { font: 14px/1.5 system-ui, sans-serif; max-width: 1280px; margin: auto; padding: 8px 16px }
& h2 { font-size: 22px; margin: 12px 0 }
& h3 { font-size: 15px; margin: 28px 0 8px; overflow-wrap: anywhere }
& code, & .source { font: 12.5px/1.7 ui-monospace, Menlo, Consolas, monospace }
& code { background: none; color: inherit }
& dl { display: flex; flex-wrap: wrap; gap: 8px; margin: 0 0 8px }
& dl div { background: #8881; border: 1px solid #8883; border-radius: 6px; padding: 6px 12px }
& dt { font-size: 12px; font-weight: normal; opacity: .7; float: none; width: auto }
& dd { margin: 0; font-weight: 600; float: none; width: auto }
& .listing { border: 1px solid #8884; border-radius: 6px; overflow-x: auto; padding: 6px 0 }
& .source { white-space: pre }
& .source i { display: inline-block; width: 40px; margin-right: 16px; text-align: right;
  font-style: normal; opacity: .45; user-select: none }
& .helper { margin-left: 56px; font-size: 13px; opacity: .7 }
& .notes { margin: 2px 12px 8px 56px; padding: 4px 10px; font-size: 13px;
  border-left: 3px solid #3b82f6; border-radius: 0 4px 4px 0; background: #3b82f612 }
& .remark { margin: 2px 0 2px 16px; opacity: .7 }
& .advice { margin: 4px 0; padding: 4px 10px; border-radius: 4px; background: #f59e0b30 }
& .ptx { opacity: .7; overflow-wrap: anywhere }
& .ptx code { font-size: 11.5px; margin-right: 12px }
& .name { padding: 0 6px; border-radius: 9px; background: #3b82f633; color: inherit;
  font-size: 12px; font-weight: 600; text-decoration: none }
& details { border-top: 1px solid #8884; padding: 8px 0 }
& summary { cursor: pointer }
& .drawing { display: flex; flex-wrap: wrap; gap: 8px 24px; margin-top: 10px; overflow-x: auto }
& figure { margin: 0 }
& figcaption { font-size: 12px; opacity: .7; margin-top: 4px }
& svg { margin-top: 18px }
& rect { stroke: #fff; stroke-width: .5 }
& text { font-size: 10px; fill: #1f2937; text-anchor: middle; dominant-baseline: central }
& .cells { border-collapse: collapse; font-size: 10px; line-height: 1; margin: 0 }
& .cells th { font-weight: normal; opacity: .6; padding: 3px; text-align: center }
& .cells td { min-width: 27px; height: 20px; padding: 0; border: 1px solid #fff8;
  color: #1f2937; text-align: center; white-space: nowrap }
& .cells sub { font-size: 8px; opacity: .65; margin-left: 1px }
& .cells .padding { background: #8882 }
""".replace("&", ".tile-report")


def as_page(title: str, body: str) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width"><meta name="color-scheme"'
        f' content="light dark"><title>{escape(title)}</title></head>\n'
        f"<body>{body}</body></html>\n"
    )


def as_fragment(report: Report) -> str:
    # A notebook may show many reports, whose links must each stay within their own.
    anchor = "tile-" + hashlib.sha256(as_text(report).encode()).hexdigest()[:8]
    summary = (
        f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>"
        for name, value in report.summary.items()
    )
    parts = [f"<h2>{escape(report.title)}</h2><dl>", *summary, "</dl>"]
    parts += map(_remark, report.remarks)
    for listing in report.listings:
        parts += [f'<h3>{escape(listing.filename)}</h3><div class="listing">']
        parts += [*(_line(line, report, anchor) for line in listing.lines), "</div>"]
    parts += ["<h3>Layouts</h3>"] * bool(report.layout_names)
    parts += (
        f'<details open id="{anchor}-{name}"><summary><span class="name">{name}</span>'
        f' {escape(str(placement))}</summary><div class="drawing">{draw(placement)}</div></details>'
        for placement, name in report.layout_names.items()
    )
    # The other two classes stop a notebook from reading a `$` in the source as mathematics.
    classes = "tile-report tex2jax_ignore mathjax_ignore"
    return "\n".join([f'<div class="{classes}"><style>{_STYLE}</style>', *parts, "</div>"])


def _line(line: Line, report: Report, anchor: str) -> str:
    notes = [_step(step, count, report, anchor) for step, count in line.steps.items()]
    if line.instructions:
        counts = (f"<code>{escape(name)}&nbsp;×{n}</code>" for name, n in line.instructions.items())
        notes.append(f'<div class="ptx">{" ".join(counts)}</div>')
    noted = f'<div class="notes">{"".join(notes)}</div>' * bool(notes)
    if line.depth == 0:
        return f'<div class="source"><i>{line.number}</i>{escape(line.text)}</div>{noted}'
    source = f"in {escape(line.helper)}, line {line.number}: <code>{escape(line.text)}</code>"
    indent = f"margin-left: {24 * line.depth}px"
    return f'<div style="{indent}"><div class="helper">{source}</div>{noted}</div>'


def _step(step: Step, count: int, report: Report, anchor: str) -> str:
    parts = [f"<b>{escape(step.action)}</b>", f"<code>{escape(step.tile)}</code>"]
    if step.placement:
        name, title = report.layout_names[step.placement], escape(str(step.placement))
        parts.append(f'<a class="name" href="#{anchor}-{name}" title="{title}">layout {name}</a>')
    parts += [escape(step.how), f"({count} times)" if count > 1 else ""]
    return f"<div>{' '.join(filter(None, parts))}</div>" + "".join(map(_remark, step.remarks))


def _remark(remark: Remark) -> str:
    topic, reason, advice = map(escape, remark)
    if advice:
        return f'<div class="advice"><b>{topic}:</b> {reason}. {advice}</div>'
    return f'<div class="remark">{topic}: {reason}.</div>'
