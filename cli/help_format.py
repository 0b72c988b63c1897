"""Adjusts Typer's help: whole summaries in command lists, and short names for number types."""

from typing import Any


def adjust_help(command: Any) -> None:
    """Modify `command` and its subcommands in place."""
    first_paragraph = " ".join((command.help or "").split("\n\n")[0].split())
    command.short_help = first_paragraph.partition(". ")[0].removesuffix(".") + "."
    for parameter in command.params:
        if parameter.param_type_name == "option" and parameter.metavar is None:
            descriptor = parameter.type_descriptor
            if descriptor.is_ranged:
                parameter.metavar = "N" if descriptor.ranged_type_name == "int" else "NUMBER"
    for subcommand in getattr(command, "commands", {}).values():
        adjust_help(subcommand)
