"""Ends a long run with a count of what it covered."""

from collections import Counter

from tests.fuzz.effort import REQUESTED


def pytest_terminal_summary(terminalreporter):
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.getreports(outcome)]
    total = Counter()
    for report in reports if REQUESTED else ():
        total.update(dict(report.user_properties).get("tally", {}))
    for what, count in sorted(total.items()):
        terminalreporter.write_line(f"{count:7} {what}")
