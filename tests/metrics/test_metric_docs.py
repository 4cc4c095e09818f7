"""The examples of docs/metrics.md run, and give what they show."""

import doctest

from support import ROOT


def test_the_examples_run():
    outcome = doctest.testfile(str(ROOT / "docs" / "metrics.md"), module_relative=False)
    assert (outcome.failed, outcome.attempted > 20) == (0, True)
