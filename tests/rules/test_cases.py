"""`devlint check` gives each Markdown case the findings that it marks, and no others."""

from collections import Counter

import pytest

from devlint.knowledge import catalog
from tests.rules.casebook import all_cases
from tests.rules.checking import disagreements

CASES = all_cases()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_findings_match_the_marks(case, tmp_path):
    lines = disagreements(case, tmp_path)
    assert not lines, "\n".join(lines)


def test_titles_are_unique():
    assert [title for title, count in Counter(case.id for case in CASES).items() if count > 1] == []


@pytest.mark.parametrize(
    "code", [code for code, rule in catalog.rules().items() if code < "DVL900" and not rule.needs_a_run]
)
def test_every_rule_has_as_many_silent_cases_as_firing_ones(code):
    own = [case for case in CASES if case.page.name.startswith(code)]
    firing = [case for case in own if any(mark.code == code for mark in case.expectations)]
    assert 0 < len(firing) <= len(own) - len(firing)


def test_a_copy_of_devlint_without_its_rules_passes_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(catalog, "__file__", str(tmp_path / "devlint/knowledge/catalog.py"))
    with pytest.raises(FileNotFoundError, match="rules are missing"):
        catalog.rules.__wrapped__()
