"""A scene's faces in camera axes.

From one viewpoint, a flat face is three linear forms of a ray d: W.d is the inverse distance to its
plane, and (U.d, V.d) / W.d are the coordinates of the hit. Visibility therefore needs no division,
for any lens.
"""

import math

import numpy as np

from holeshot.protocol.rotations import cross, dot
from holeshot.protocol.units import Vector
from holeshot.simulators.compiled import add_scaled, compiled, get_vector, inlined

PANEL, TRIANGLE, DISC, ROD, BALL = range(5)
# Columns of a face: corner (3), along (3), up (3), then these.
COLOUR = 9
TEXTURE = 12
TILE_M = 13
GLOWS = 14
KIND = 15
SOLID = 16
FACE_COLUMNS = 17
# Columns of the shading table: colour (3), then these.
SHADING_TEXTURE, U_TILES, V_TILES, TILES_PER_M, PLANE_M, BLUR_RAD, SHADING_KIND = range(3, 10)

SAMPLES = 4  # rays per pixel

f32 = np.float32


@compiled
def prepare_faces(
    faces: np.ndarray,
    light: np.ndarray,
    origins: np.ndarray,
    axes: np.ndarray,
    rotation_rad: float,
    readout_motion: tuple[float, float],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the linear forms, bounding planes and shading of the front-facing faces.

    `origins` (SAMPLES, 3) and `axes` (SAMPLES, 3, 3: camera_from_world) are the camera's poses
    during the exposure, in which it rotates by `rotation_rad`. `readout_motion` is the further
    rotation and travel between the middle row and the last row of a rolling shutter.
    """
    forms = np.empty((len(faces), SAMPLES, 9), f32)
    bounds = np.empty((len(faces), 5, 4), f32)
    shading = np.empty((len(faces), 10), f32)
    origin = get_vector(origins[1], 0)
    travel_m = _norm(
        add_scaled(get_vector(origins[SAMPLES - 1], 0), get_vector(origins[0], 0), -1.0)
    )
    travel_m += readout_motion[1]
    count = 0
    for face in faces:
        corner, along, up = _get_outline(face, origin)
        normal = cross(along, up)
        offset = add_scaled(corner, origin, -1.0)
        volume = dot(offset, normal)
        if abs(volume) < 1e-12 or (face[SOLID] and volume > 0):
            continue
        for sample in range(SAMPLES):
            start = add_scaled(corner, get_vector(origins[sample], 0), -1.0)
            scale = 1 / dot(start, normal)
            _write_form(forms[count, sample], 0, axes[sample], normal, scale)
            _write_form(forms[count, sample], 3, axes[sample], cross(up, start), scale)
            _write_form(forms[count, sample], 6, axes[sample], cross(start, along), scale)
        centre = add_scaled(add_scaled(offset, along, 0.5), up, 0.5)
        radius_m = max(_norm(add_scaled(along, up, 1.0)), _norm(add_scaled(along, up, -1.0))) / 2
        plane_m = abs(volume) / _norm(normal)
        blur_rad = (
            rotation_rad + readout_motion[0] + travel_m / max(plane_m, _norm(centre) - radius_m)
        )
        _write_bounds(bounds[count], forms[count, 1], axes[1], centre, radius_m, blur_rad)
        _write_shading(shading[count], face, light, normal, volume, _norm(along), _norm(up))
        shading[count, PLANE_M], shading[count, BLUR_RAD] = plane_m, rotation_rad
        count += 1
    return forms[:count], bounds[:count], shading[:count]


@inlined
def _get_outline(face: np.ndarray, origin: Vector) -> tuple[Vector, Vector, Vector]:
    """Return a face's corner and edges. Rods and balls are billboards."""
    corner = get_vector(face, 0)
    along = get_vector(face, 3)
    up = get_vector(face, 6)
    view_direction = add_scaled(corner, origin, -1.0)
    if face[KIND] == ROD:
        up = _scale_to_length(cross(along, view_direction), up[0])
        corner = add_scaled(corner, up, -0.5)
    elif face[KIND] == BALL:
        diameter_m = along[0]
        along = _scale_to_length(cross(view_direction, (1e-6, 0.0, 1.0)), diameter_m)
        up = _scale_to_length(cross(along, view_direction), diameter_m)
        corner = add_scaled(add_scaled(corner, along, -0.5), up, -0.5)
    return corner, along, up


@inlined
def _write_bounds(
    bounds: np.ndarray,
    form: np.ndarray,
    axes: np.ndarray,
    centre: Vector,
    radius_m: float,
    blur_rad: float,
) -> None:
    """Write five half-spaces of rays that contain the face: four edges and a cone."""
    for k in range(3):
        bounds[0, k], bounds[1, k] = form[3 + k], form[6 + k]
        bounds[2, k], bounds[3, k] = form[k] - form[3 + k], form[k] - form[6 + k]
    _write_form(bounds[4], 0, axes, centre, 1.0)
    for plane in bounds:
        scale = 1 / math.sqrt(plane[0] ** 2 + plane[1] ** 2 + plane[2] ** 2)
        for k in range(3):
            plane[k] *= scale
        plane[3] = blur_rad
    sine = radius_m / _norm(centre)
    bounds[4, 3] += -math.sqrt(1 - sine**2) if sine < 1 else 1.0


@inlined
def _write_shading(
    shading: np.ndarray,
    face: np.ndarray,
    light: np.ndarray,
    normal: Vector,
    volume: float,
    along_m: float,
    up_m: float,
) -> None:
    incidence = -math.copysign(1.0, volume) * dot(normal, get_vector(light, 0)) / _norm(normal)
    shade = 1.0 if face[GLOWS] else light[3] + (1 - light[3]) * min((1 + incidence) / 1.7, 1.0)
    for k in range(3):
        shading[k] = face[COLOUR + k] * shade / (255 if face[TEXTURE] >= 0 else 1)
    shading[SHADING_TEXTURE], shading[SHADING_KIND] = face[TEXTURE], face[KIND]
    shading[U_TILES] = along_m / face[TILE_M] if face[TILE_M] else 1.0
    shading[V_TILES] = up_m / face[TILE_M] if face[TILE_M] else 1.0
    shading[TILES_PER_M] = math.sqrt(shading[U_TILES] * shading[V_TILES] / (along_m * up_m))
    shading[U_TILES] *= -math.copysign(1.0, volume)  # text is unmirrored on both sides


@inlined
def _write_form(
    row: np.ndarray, start: int, axes: np.ndarray, vector: Vector, scale: float
) -> None:
    for k in range(3):
        row[start + k] = scale * dot((axes[k, 0], axes[k, 1], axes[k, 2]), vector)


@compiled
def _norm(vector: Vector) -> float:
    return math.sqrt(dot(vector, vector))


@compiled
def _scale_to_length(vector: Vector, length: float) -> Vector:
    return add_scaled((0.0, 0.0, 0.0), vector, length / max(_norm(vector), 1e-12))
