"""The `holeshot` command.

Each module under commands/ has a Typer `app`; each package there is a group of commands. They
import what they run inside their functions, so that `--help` is fast.
"""

import importlib
import pkgutil
import sys
from types import ModuleType

import typer

from holeshot.cli import commands
from holeshot.cli.help_format import adjust_help
from holeshot.protocol import HoleshotError

_EXTRA_BY_MODULE = {
    "torch": "train",
    "ray": "cluster",
    "fastcrc": "autopilot",
    "pymavlink": "autopilot",
    "serial": "autopilot",
    "pygame": "pilot",
    "matplotlib": "report",
    "mujoco": "mujoco",
}


def build_command_group(package: ModuleType) -> typer.Typer:
    group = typer.Typer(
        help=package.__doc__,
        callback=getattr(package, "callback", None),
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module_info in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{module_info.name}")
        if module_info.ispkg:
            group.add_typer(build_command_group(module), name=module_info.name)
        else:
            group.add_typer(module.app)
    return group


def main() -> None:
    try:
        command = typer.main.get_command(build_command_group(commands))
        adjust_help(command)
        command(prog_name="holeshot")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA_BY_MODULE:
            raise
        install = f"pip install '.[{_EXTRA_BY_MODULE[error.name]}]'"
        _exit_with_error(f"this needs {error.name}; in holeshot's source directory, run {install}")
    except (HoleshotError, OSError) as error:
        _exit_with_error(str(error))


def _exit_with_error(cause: str) -> None:
    print(f"holeshot: {cause}", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    main()
