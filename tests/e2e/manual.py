"""What the manual shows, and what `--help` lists."""

import functools
import re

from harness import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language and the text of each fenced block."""
    return FENCED.findall(page.read_text())


def prose(page):
    return FENCED.sub("", page.read_text())


@functools.cache
def help_of(command):
    return run(f"{command} --help").stdout


def options_of(command):
    return set(re.findall(r"^ {2,20}(?:-h, *)?(--[\w-]+)", help_of(command), re.MULTILINE))


def subcommands_of(command):
    listing = re.split(r"(?im)^subcommands:$", help_of(command))[1:]
    return re.findall(r"^  ([a-z][\w-]*)", "".join(listing), re.MULTILINE)


def all_commands(command=""):
    """The program itself, "train", "ckpt", "ckpt list" and so on."""
    return [command, *(each for name in subcommands_of(command) for each in all_commands(f"{command} {name}".strip()))]
