"""An HTML page that needs no other file, no script and no network."""

import io
import os
import re
import warnings
from html import escape
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from .._io.atomic import replacing

_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #202124; background: #fff;
       max-width: 1020px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.7rem; margin-bottom: .3rem; }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .2rem; padding-top: .8rem; border-top: 1px solid #dadce0; }
p, td { overflow-wrap: break-word; }
.lead { font-size: 1.15rem; }
.aside { color: #5f6368; font-size: .9rem; margin: .2rem 0; }
table { display: block; overflow-x: auto; border-collapse: collapse; font-size: .9rem;
        font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .2rem 1.4rem .2rem 0; border-bottom: 1px solid #e8eaed; }
th { color: #5f6368; font-weight: 600; }
figure { margin: .6rem 0; overflow-x: auto; break-inside: avoid; }
svg { max-width: max(100%, 640px); height: auto; }
summary { cursor: pointer; margin: .5rem 0; }
</style>"""


def page(title: str, parts: list[str], path: str | os.PathLike[str] | None) -> str:
    top = f"{_HEAD}<title>{escape(title)}</title></head><body><h1>{escape(title)}</h1>"
    text = "\n".join([top, *parts, "</body></html>\n"])
    if path is not None:
        with replacing(path) as scratch:
            scratch.write_text(text, encoding="utf-8")
    return text


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def lead(text: str) -> str:
    return f'<p class="lead">{escape(text)}</p>'


def aside(text: str) -> str:
    return f'<p class="aside">{escape(text)}</p>'


def svg(figure: Figure) -> str:
    file = io.StringIO()
    # Text stays text, so the browser's fonts draw any script that Matplotlib's lack.
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "vineshift", "text.usetex": False}
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", metadata=metadata)
    drawing = file.getvalue()
    # Group names such as "axes_1" would repeat from one picture to the next.
    drawing = re.sub(r'<g id="\w+">', "<g>", drawing[drawing.index("<svg") :])
    return f"<figure>{drawing}</figure>"
