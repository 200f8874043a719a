"""Small pieces of HTML, which the page and its chart share."""

from __future__ import annotations

from html import escape


def tag(name: str, text: str, kind: str = "") -> str:
    """An element of the CSS class `kind`, around escaped `text`."""
    attribute = f' class="{kind}"' if kind else ""
    return f"<{name}{attribute}>{escape(text)}</{name}>"


def badge(number: int) -> str:
    """A finding's number, which also marks its layers in the chart."""
    return tag("b", str(number), "badge")
