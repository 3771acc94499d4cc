"""Give every library the same threads, gather the timings, and end the run with the report."""

import pytest
from threadpoolctl import threadpool_limits

from . import ratios, report
from .machine import THREADS

TIMINGS = pytest.StashKey[ratios.Timings]()


@pytest.fixture(scope="session", autouse=True)
def same_threads():
    with threadpool_limits(THREADS):
        yield


@pytest.fixture(scope="session")
def timings(pytestconfig):
    return pytestconfig.stash.setdefault(TIMINGS, {})


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if timings := config.stash.get(TIMINGS, None):
        text = ratios.markdown(timings)
        terminalreporter.write_line(f"\n{text}\nSaved as {report.save(text)}")
