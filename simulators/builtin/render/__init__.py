"""A ray caster that needs no GPU or display."""

from holeshot.simulators.builtin.render import textures
from holeshot.simulators.builtin.render.hall import Hall
from holeshot.simulators.builtin.render.renderer import EXPOSURE_S, Renderer, expose
from holeshot.simulators.builtin.render.scene import Paint, Scene
from holeshot.simulators.geometry import FRAME_DEPTH_M

__all__ = [
    "EXPOSURE_S",
    "FRAME_DEPTH_M",
    "Hall",
    "Paint",
    "Renderer",
    "Scene",
    "expose",
    "textures",
]
