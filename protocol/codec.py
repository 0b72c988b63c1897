"""Converts between dataclasses and built-in types, with errors that name the path of a bad value.

A field's stored key is its name, unless it declares another: `field(metadata={"key": "name"})`.
"""

import dataclasses
import difflib
import functools
import reprlib
import types
import typing
from collections.abc import Callable, Collection
from typing import Any, Literal, TypeVar

from holeshot.protocol.errors import InputError

T = TypeVar("T")
Converter = Callable[[Any], Any]
UnknownKeyMode = Literal["nothing", "mistyped", "unknown"]

_TYPE_DESCRIPTIONS = {
    float: "a number",
    int: "a whole number",
    str: "text",
    bool: "true or false",
    dict: "a map",
    bytes: "binary data",
}
_MIN_KEY_SIMILARITY = 0.65


class _MismatchError(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""

    def prepend_path(self, component: str) -> "_MismatchError":
        separator = "." if self.path and not self.path.startswith("[") else ""
        self.path = component + separator + self.path
        return self


def parse_dataclass(
    data_type: type[T], data: object, context: str, *, refuse: UnknownKeyMode = "nothing"
) -> T:
    """Build a dataclass from built-in types, and check each value against its annotation.

    Args:
        data_type: The dataclass.
        data: A decoded map.
        context: The prefix of error messages, such as a file name.
        refuse: Which unknown keys are errors: none (the wire), those that resemble a missing
            field (other programs' files), or all (our own files).

    Raises:
        InputError: With the path of the first invalid value.
    """
    try:
        return _create_converter(data_type, refuse)(data)  # type: ignore[arg-type]
    except _MismatchError as error:
        raise InputError(f"{context}: {error.path} {error.problem}".replace(":  ", ": ")) from None


def to_builtins(value: Any) -> Any:
    """Convert one level of a dataclass or numpy value. Fields that are None are omitted."""
    if dataclasses.is_dataclass(value):
        keys = _get_keys_by_field(value.__class__)
        return {
            key: item for name, key in keys.items() if (item := getattr(value, name)) is not None
        }
    return value.tolist()


@functools.cache
def _get_keys_by_field(data_type: Any) -> dict[str, str]:
    fields = dataclasses.fields(data_type)
    return {field.name: field.metadata.get("key", field.name) for field in fields}


def _make_type_error(expected: str, value: object) -> _MismatchError:
    return _MismatchError(f"must be {expected}, not {reprlib.repr(value)}")


@functools.cache
def _create_converter(annotation: Any, refuse: UnknownKeyMode) -> Converter:
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if annotation is Any:
        return lambda value: value
    if dataclasses.is_dataclass(annotation):
        return _create_dataclass_converter(annotation, refuse)
    if origin in (types.UnionType, typing.Union):  # only `X | None`
        convert = _create_converter(arguments[0], refuse)
        return lambda value: None if value is None else convert(value)
    if origin is Literal:
        return functools.partial(_convert_literal, arguments)
    if origin is tuple:
        length = None if arguments[-1] is Ellipsis else len(arguments)
        return functools.partial(_convert_list, _create_converter(arguments[0], refuse), length)
    return functools.partial(_convert_scalar, origin or annotation)


def _convert_scalar(scalar_type: type, value: object) -> object:
    if type(value) is scalar_type:
        return value
    if scalar_type is float and type(value) is int and abs(value) < 1 << 64:
        return float(value)
    if scalar_type is int and type(value) is float and value.is_integer() and abs(value) < 1 << 63:
        return int(value)
    raise _make_type_error(_TYPE_DESCRIPTIONS[scalar_type], value)


def _convert_literal(choices: tuple[object, ...], value: object) -> object:
    if value not in choices:
        raise _make_type_error(" or ".join(map(repr, choices)), value)
    return value


def _convert_list(convert: Converter, length: int | None, value: object) -> tuple[object, ...]:
    if not isinstance(value, list | tuple) or length not in (None, len(value)):
        raise _make_type_error("a list" if length is None else f"a list of {length}", value)
    items: list[object] = []
    try:
        for item in value:
            items.append(convert(item))
    except _MismatchError as error:
        raise error.prepend_path(f"[{len(items)}]") from None
    return tuple(items)


def _create_dataclass_converter(data_type: Any, refuse: UnknownKeyMode) -> Converter:
    annotations = typing.get_type_hints(data_type)
    keys = _get_keys_by_field(data_type)
    fields_by_key = {
        key: (name, _create_converter(annotations[name], refuse)) for name, key in keys.items()
    }
    required_keys = [
        keys[field.name]
        for field in dataclasses.fields(data_type)
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
    ]

    def convert_dataclass(data: object) -> object:
        if not isinstance(data, dict):
            raise _make_type_error("a map", data)
        values = {}
        for key, value in data.items():
            if key in fields_by_key:
                name, convert = fields_by_key[key]
                try:
                    values[name] = convert(value)
                except _MismatchError as error:
                    raise error.prepend_path(key) from None
            elif refuse != "nothing":
                _check_unknown_key(key, fields_by_key, data, refuse)
        for key in required_keys:
            if key not in data:
                raise _MismatchError(f"has no {key}")
        try:
            return data_type(**values)
        except InputError as error:
            raise _MismatchError(f"is wrong: {error}") from None

    return convert_dataclass


def _check_unknown_key(
    key: object, known_keys: Collection[str], given_keys: Collection[str], refuse: UnknownKeyMode
) -> None:
    candidates = {
        known.lower(): known
        for known in known_keys
        if refuse == "unknown" or known not in given_keys
    }
    matches = difflib.get_close_matches(str(key).lower(), candidates, 1, _MIN_KEY_SIMILARITY)
    if matches or refuse == "unknown":
        hint = (
            f"did you mean {candidates[matches[0]]}?" if matches else f"use {', '.join(known_keys)}"
        )
        raise _MismatchError(f"has an unknown key {reprlib.repr(key)}; {hint}")
