#!/usr/bin/env python3
"""Prints docs/options.md from the --help of the executable that it is given."""

import re
import subprocess
import sys
from collections.abc import Iterator

HEAD = """# Options

`jobs/write_options.py build/bin/codistill` writes this page from `--help`. Defaults are in brackets.
Every command takes `--json`, to print its result as one JSON document.
[Training](training.md) explains how to give options."""
# Newer releases of CLI11 indent further, and write their own titles in capitals.
ENTRY = re.compile(r"^ {2,12}(\S.*?)(?: ?\n| {2,}|(?<=^.{35}) )(.*(?:\n {36}.*)*)|^(\w[\w ]*):$", re.MULTILINE)


def entries_of(executable: str, command: list[str]) -> Iterator[tuple[str, str, str]]:
    """The section, the name with its placeholder, and the text of each."""
    text = subprocess.run([executable, *command, "--help"], check=True, capture_output=True, text=True).stdout
    section = ""
    for name, meaning, title in ENTRY.findall(text):
        section = title or section
        if name and section != "Example" and not name.startswith(("-h,", "--json")):
            yield section, name, " ".join(meaning.split()).replace("[default: ", "[")


def sections_of(executable: str, command: list[str], known: set[str]) -> Iterator[str]:
    """An option that an earlier command has in the same words is only named."""
    entries = list(entries_of(executable, command))
    lines, shared, title = [], [], ""
    for section, name, meaning in entries:
        if section.lower() == "subcommands":
            yield from sections_of(executable, [*command, name], known)
        elif f"{name} {meaning}" in known:
            shared.append(f"`{name.split()[0]}`")
        else:
            known.add(f"{name} {meaning}")
            if section != title and section.lower() not in ("options", "positionals"):
                lines.append(f"\n### {(title := section)}\n")
            lines.append(f"- `{name}`: {meaning}")
    if command and (lines or shared):
        as_above = [f"- As above: {', '.join(shared)}"] if shared else []
        yield "\n".join([f"## `codistill {' '.join(command)}`\n", *lines, *as_above])


if __name__ == "__main__":
    print("\n\n".join([HEAD, *sections_of(sys.argv[1], [], set())]))
