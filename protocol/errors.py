"""The exception hierarchy. Each message names the object, the cause and the remedy."""


class HoleshotError(Exception):
    """An error that the user can correct. Commands print it without a traceback."""


class InputError(HoleshotError, ValueError):
    """A file, option or value is invalid."""


class ProtocolError(HoleshotError):
    """The peer sent bytes that violate the protocol. The connection is closed."""


class RefusedError(HoleshotError):
    """The bridge refused a valid request."""


class LinkError(HoleshotError, ConnectionError):
    """The peer cannot be reached, or has disconnected."""


class PolicyError(HoleshotError):
    """A policy failed to load or to return a valid control."""
