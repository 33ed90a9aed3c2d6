from harness import ROOT


def test_the_example_in_the_docs_is_the_one_that_the_comm_suite_runs():
    source = (ROOT / "tests" / "comm" / "example.hpp").read_text().removeprefix("#pragma once\n\n")
    assert f"```cpp\n{source}```" in (ROOT / "docs" / "groups.md").read_text()
