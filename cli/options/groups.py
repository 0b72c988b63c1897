"""Share a group of options between commands, which Typer has no syntax for."""

import functools
import inspect
from collections.abc import Callable


def expand_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's `options` parameter, a dataclass, with that class's fields."""
    parameters = dict(inspect.signature(command).parameters)
    options_type = parameters.pop("options").annotation
    fields = inspect.signature(options_type).parameters

    @functools.wraps(command)
    def run_command(**values: object) -> None:
        options = options_type(**{name: values.pop(name) for name in fields})
        command(options=options, **values)

    merged = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in (*parameters.values(), *fields.values())
    ]
    run_command.__signature__ = inspect.Signature(merged)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in merged}
    return run_command
