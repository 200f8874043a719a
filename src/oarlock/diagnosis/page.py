"""The report as HTML, with no script and nothing to fetch. All of the user's text is escaped."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files

from oarlock.diagnosis.findings import Finding
from oarlock.diagnosis.markup import badge, tag


@dataclass(frozen=True)
class Page:
    """A report's parts, from top to bottom. `chart` is lines of HTML; the rest is plain text."""

    headline: str
    symptoms: str
    findings: Sequence[Finding]
    verdict: str
    remarks: Sequence[str]
    entries: Sequence[str]
    usage: str
    chart: Sequence[str]

    def document(self) -> str:
        """The text of a whole file."""
        return (
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            '<meta name="color-scheme" content="light dark">\n'
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
            f"<title>{escape(self.headline)}</title>\n"
            f'<body style="margin: 0">\n{self.fragment()}\n</body>\n</html>\n'
        )

    def fragment(self) -> str:
        """One element. Its styles apply only inside it, so it can stand in a notebook."""
        style = files("oarlock.diagnosis").joinpath("page.css").read_text(encoding="utf-8")
        parts = [tag("h1", self.headline), tag("p", self.symptoms)]
        if self.findings:
            parts.append(tag("h2", "Findings"))
            parts += [_finding(each, number) for number, each in enumerate(self.findings, 1)]
        if self.verdict:
            parts += [tag("h2", "Plan"), tag("p", self.verdict)]
        parts += [tag("p", each) for each in self.remarks]
        if self.entries:
            parts.append(f"<ul>{''.join(tag('li', each) for each in self.entries)}</ul>")
        if self.usage:
            parts.append(tag("pre", self.usage))
        body = "\n".join([*parts, *self.chart])
        return (
            f'<div class="oarlock-report">\n<style>\n{style}</style>\n'
            f"<main>\n{body}\n</main>\n</div>"
        )


def _finding(finding: Finding, number: int) -> str:
    code = "" if finding.code is None else tag("pre", finding.code)
    # A page is passed around, so it names no folder outside the project's.
    location = finding.location
    location = os.path.basename(location) if os.path.isabs(location) else location
    return (
        f'<section class="finding"><h3>{badge(number)}{escape(finding.title)}</h3>'
        f"{tag('p', location, 'quiet')}{code}"
        f"{tag('p', finding.explanation)}</section>"
    )
