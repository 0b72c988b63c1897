"""The manual's examples run, its commands parse, and its links resolve."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from holeshot.cli import commands
from holeshot.cli.help_format import adjust_help
from holeshot.cli.main import build_command_group

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
HOLESHOT = typer.main.get_command(build_command_group(commands))


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def walk_commands(command, path=()):
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, child in getattr(command, "commands", {}).items():
        yield from walk_commands(child, (*path, name))


def parse_command_line(line):
    command = HOLESHOT
    arguments = shlex.split(line, comments=True)[1:]
    arguments = arguments[
        : min((arguments.index(end) for end in ("|", ">", "&") if end in arguments), default=None)
    ]
    while hasattr(command, "commands"):
        arguments = arguments[2:] if arguments[0] == "--cluster" else arguments
        command = command.commands[arguments.pop(0)]
    command.make_context("holeshot", arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_doc_examples_run_and_links_resolve(page, bridge, tmp_path):
    for block in find_code_blocks(page, "sh"):
        for line in re.findall(r"^holeshot .*", block.replace("\\\n", " "), re.MULTILINE):
            parse_command_line(line)
    for code in find_code_blocks(page, "python"):
        if "import" in code and "# needs" not in code:
            code = code.replace("tcp://127.0.0.1:7460", bridge.url)
            code = code.replace("ws://127.0.0.1:7461", bridge.ws_url)
            code = code.replace("7461", bridge.ws_url.rpartition(":")[2])
            subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("name", dict(walk_commands(HOLESHOT)))
def test_help_example_parses(name):
    help_text = dict(walk_commands(HOLESHOT))[name].help
    example = re.search(r"Examples?:\s+(holeshot .*)", help_text.replace("\b", ""))
    assert example
    parse_command_line(example[1])


def test_help_has_whole_summaries_and_no_range_type_names():
    adjust_help(HOLESHOT)
    for command in HOLESHOT, *dict(walk_commands(HOLESHOT)).values():
        help_text = command.get_help(typer.Context(command))
        assert "range>" not in help_text
        assert "..." not in help_text.partition("Commands:")[2]
