"""Any Unreal Engine game with the UnrealCV plug-in, flown with holeshot's flight model."""

from holeshot.connectors.unrealcv.connection import UnrealCvConnection
from holeshot.connectors.unrealcv.environment import CameraMount, UnrealCvEnvironment
from holeshot.connectors.unrealcv.flights import FreeFlight, UnrealCvRace

__all__ = ["CameraMount", "FreeFlight", "UnrealCvConnection", "UnrealCvEnvironment", "UnrealCvRace"]
