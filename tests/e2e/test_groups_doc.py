import pytest
from harness import ROOT


@pytest.mark.parametrize("name", ["e2e/outside/team_sums.cpp", "e2e/outside/CMakeLists.txt"])
def test_the_examples_in_the_docs_are_those_that_other_tests_build(name):
    source = (ROOT / "tests" / name).read_text().removeprefix("#pragma once\n\n")
    language = "cmake" if name.endswith(".txt") else "cpp"
    assert f"```{language}\n{source}```" in (ROOT / "docs" / "groups.md").read_text()
