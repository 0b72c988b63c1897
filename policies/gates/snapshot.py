"""Export and import of a component's mutable state as plain msgpack data."""

import enum
from typing import Any, ClassVar

import numpy as np

from holeshot.protocol import PolicyError


class Stateful:
    """A component whose mutable state is the attributes named in `state_fields`.

    An attribute is a `Stateful`, an array, an enum, None, a scalar or nested tuples of scalars.
    Everything else must be derived from the Hello.
    """

    state_fields: ClassVar[tuple[str, ...]]
    resizable_fields: ClassVar[tuple[str, ...]] = ()  # arrays whose row count varies

    def export_state(self) -> dict[str, Any]:
        return {name: _encode_value(getattr(self, name)) for name in self.state_fields}

    def import_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `export_state`. Raises PolicyError if an array does not fit."""
        for name in self.state_fields:
            current, value = getattr(self, name), state[name]
            if isinstance(current, Stateful):
                current.import_state(value)
            elif isinstance(current, enum.Enum):
                setattr(self, name, type(current)[value])
            elif not isinstance(current, np.ndarray):
                setattr(self, name, _convert_to_tuples(value))
            elif name in self.resizable_fields:
                rows = np.frombuffer(value, current.dtype).reshape(-1, *current.shape[1:])
                setattr(self, name, rows.copy())
            elif len(value) == current.nbytes:  # in place, because views of it may exist
                current[...] = np.frombuffer(value, current.dtype).reshape(current.shape)
            else:
                raise PolicyError(
                    f"{type(self).__name__}.{name} has shape {current.shape} ({current.nbytes} "
                    f"bytes) but the state has {len(value)} bytes; it is from another course"
                )


def _encode_value(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value.export_state()
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, tuple | list):
        return [_encode_value(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _convert_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_to_tuples, value)) if isinstance(value, list) else value
