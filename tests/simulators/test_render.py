import math

import numpy as np
import pytest

from holeshot.protocol import Camera, Gate
from holeshot.protocol.camera import RACING_CAMERA
from holeshot.simulators.builtin.render import Hall, Paint, Renderer, Scene, expose, textures
from holeshot.simulators.builtin.render.hall import CLEARANCE_M

WHITE = Paint(glows=True)
LEVEL = np.eye(3)
PINHOLE = Camera.from_fov(161, 91, 90)
DISTORTED = Camera(160, 120, 100, 104, 83, 57, "pinhole", (-0.25, 0.06, 0.002, 0.001))


def make_black_scene():
    return Scene(horizon=(0, 0, 0), zenith=(0, 0, 0))


def compute_centroid(image):
    y, x = np.indices(image.shape[:2])
    return np.array([np.average(axis, weights=image[..., 0]) for axis in (x, y)])


@pytest.mark.parametrize("camera", [PINHOLE, DISTORTED, RACING_CAMERA])
def test_rendering_matches_projection(camera):
    scene = make_black_scene()
    position = np.array([4.0, -2.1, 1.3])
    scene.ball(position, 0.12, WHITE)
    image = Renderer(camera).render(scene, (0, 0, 0), LEVEL)
    assert image.shape == (camera.height, camera.width, 3)
    assert compute_centroid(image) == pytest.approx(
        camera.project(position @ camera.body_from_camera), abs=0.15
    )


def test_shape_areas_and_occlusion():
    renderer = Renderer(PINHOLE)
    pixel_m2 = (4 / PINHOLE.fx) ** 2
    for add, area_m2 in [
        (lambda s: s.panel((4, -1, -0.5), (0, 2, 0), (0, 0, 1), WHITE), 2.0),
        (lambda s: s.triangle((4, -1, -0.5), (4, 1, -0.5), (4, 0.3, 0.5), WHITE), 1.0),
        (lambda s: s.box((4.5, 0, 0), (1, 1, 2), WHITE), 2.0),
        (lambda s: s.ball((4, 0, 0), 1, WHITE), math.pi),
        (lambda s: s.rod((4, -1, -0.3), (4, 1, 0.3), 0.01, WHITE), 0.042),
    ]:
        scene = make_black_scene()
        add(scene)
        scene.panel((9, -20, -20), (0, 40, 0), (0, 0, 40), Paint((0, 0, 0)))
        image = renderer.render(scene, (0, 0, 0), LEVEL)
        assert image[..., 1].sum() / 255 * pixel_m2 == pytest.approx(area_m2, rel=0.08)
    assert 1 / renderer.nearness[10, 80] == pytest.approx(math.hypot(9, 9 * 35 / 80.5), rel=0.01)


def test_texture_is_unmirrored_on_both_sides():
    quarters = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 0)]], np.uint8)
    paint = Paint(texture=textures.Texture(quarters.repeat(64, 0).repeat(64, 1)), glows=True)
    for side in (1, -1):
        scene = make_black_scene()
        scene.panel((2, side, -1), (0, -2 * side, 0), (0, 0, 2), paint)
        image = Renderer(PINHOLE).render(scene, (0, 0, 0), LEVEL)
        assert image[25::40, 60:101:40].tolist() == quarters.tolist()


@pytest.mark.parametrize("motion", [{"rates_radps": (0, 0, 15)}, {"velocity_mps": (0, 60, 0)}])
def test_motion_blur_matches_4_ms_exposure(motion):
    scene = make_black_scene()
    scene.rod((4, 0, -1), (4, 0.2, 1), 0.05, WHITE)
    renderer = Renderer(PINHOLE)
    still, moving = (renderer.render(scene, (0, 0, 0), LEVEL, **each) for each in ({}, motion))
    spreads = [
        np.cov(np.arange(161), aweights=im[35:55, :, 0].sum(0), ddof=0) for im in (still, moving)
    ]
    assert math.sqrt(12 * (spreads[1] - spreads[0])) == pytest.approx(0.06 * PINHOLE.fx, rel=0.25)
    assert moving.mean() == pytest.approx(still.mean(), rel=0.1)


@pytest.mark.parametrize("light", [1.0, 0.2])
def test_expose_mean_and_variance(light):
    exposed = expose(np.full((180, 320, 3), 200, np.uint8), light, np.random.default_rng(1))
    assert exposed.mean() == pytest.approx(200 * light, abs=0.15)
    assert exposed.var() == pytest.approx(4 + 200 * light / 4, rel=0.03)


def test_zero_light_gives_only_noise():
    images = np.random.default_rng(0).integers(0, 256, (2, 40, 60, 3), np.uint8)
    assert np.array_equal(*(expose(image, 0, np.random.default_rng(1)) for image in images))


def test_move_gate_equals_rebuilt_hall():
    renderer = Renderer(PINHOLE)
    original = Gate((4, 0, 1.5), 0)
    moved = Gate((4, 1, 2), 0.4)
    box = [(0, -2, 0), (5, 2, 3)]

    def render_hall(hall):
        return renderer.render(hall.scene, (0, 0, 1.5), LEVEL)

    hall = Hall([original], 1, keep_clear=box)
    assert not np.array_equal(render_hall(hall), render_hall(Hall([original], 2, keep_clear=box)))
    assert not np.array_equal(render_hall(hall), render_hall(Hall([moved], 1, keep_clear=box)))
    hall.move_gate(0, moved)
    assert np.array_equal(render_hall(hall), render_hall(Hall([moved], 1, keep_clear=box)))


def test_hall_clutter_respects_clearance():
    renderer = Renderer(Camera.from_fov(64, 64, 300, "fisheye"))
    for seed in range(8):
        renderer.render(Hall([], seed, keep_clear=[(0, 0, 5)]).scene, (0, 0, 5), LEVEL)
        assert 1 / renderer.nearness.max() > CLEARANCE_M - 0.3
