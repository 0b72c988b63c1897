"""The ray caster's inner loops, vectorised over a tile of pixels.

A pixel's four rays are spread over its area and over the exposure, which gives anti-aliasing and
motion blur together.
"""

import numba
import numpy as np

from holeshot.simulators.builtin.render.faces import (
    BALL,
    BLUR_RAD,
    DISC,
    PLANE_M,
    SAMPLES,
    SHADING_KIND,
    SHADING_TEXTURE,
    TILES_PER_M,
    TRIANGLE,
    U_TILES,
    V_TILES,
)
from holeshot.simulators.builtin.render.textures import LEVELS

TILE = 8  # pixels per side
BLOCK = 4  # tiles per side
_PIXELS = TILE * TILE
_SKY = -1

f32 = np.float32
i32 = np.int32

_FAST = {"contract", "reassoc", "arcp", "nsz", "afn"}  # NaN still marks where a lens has no ray
_compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=_FAST)
_inlined = numba.njit(inline="always")


@_compiled
def draw_faces(
    forms: np.ndarray,
    bounds: np.ndarray,
    shading: np.ndarray,
    texels: np.ndarray,
    sky: np.ndarray,
    rays: np.ndarray,
    tiles: np.ndarray,
    blocks: np.ndarray,
    row_motion: np.ndarray,
    middle_row: float,
    image: np.ndarray,
    nearness: np.ndarray,
) -> None:
    """Fill `image`, and `nearness` with inverse distances. `sky` is horizon, zenith and up.

    `row_motion` is the camera's rotation and translation, in its own axes, from one row of a
    rolling shutter to the next. The forms are those of `middle_row`.
    """
    is_rolling = np.any(row_motion)
    tile_forms = forms.copy() if is_rolling else forms
    block_faces = np.empty(len(forms), i32)
    tile_faces = np.empty(len(forms), i32)
    tile_rays = np.empty((SAMPLES, 3, _PIXELS), f32)
    nearest = np.empty((SAMPLES, _PIXELS), f32)
    face_indices = np.empty((SAMPLES, _PIXELS), i32)
    coverage = np.empty(_PIXELS, f32)
    colour = np.empty((3, _PIXELS), f32)
    taps = np.empty((4, _PIXELS), i32)
    fractions = np.empty((2, _PIXELS), f32)
    for block in range(blocks.shape[0] * blocks.shape[1]):
        block_y, block_x = divmod(block, blocks.shape[1])
        block_face_count = 0
        for face in range(len(forms)):
            block_faces[block_face_count] = face
            block_face_count += _overlaps_cone(bounds, face, blocks, block_y, block_x)
        for tile in range(BLOCK * BLOCK):
            y, x = block_y * BLOCK + tile // BLOCK, block_x * BLOCK + tile % BLOCK
            if y >= tiles.shape[0] or x >= tiles.shape[1]:
                continue
            tile_face_count = 0
            for k in range(block_face_count):
                tile_faces[tile_face_count] = block_faces[k]
                tile_face_count += _overlaps_cone(bounds, block_faces[k], tiles, y, x)
            _clear_tile(rays, y, x, tile_rays, nearest, face_indices, colour)
            if is_rolling:
                top_row = f32(y * TILE - middle_row)
                _rotate_rows(row_motion, top_row, tile_rays)
                for k in range(tile_face_count):
                    tile_row = top_row + f32((TILE - 1) / 2)
                    _translate_forms(forms, tile_faces[k], row_motion, tile_row, tile_forms)
            for k in range(tile_face_count):
                _cast_rays(
                    tile_forms,
                    tile_faces[k],
                    shading[tile_faces[k], SHADING_KIND],
                    tile_rays,
                    nearest,
                    face_indices,
                )
            if _compute_coverage(face_indices, _SKY, coverage):
                _paint_sky(sky, tile_rays, coverage, colour)
            for k in range(tile_face_count):
                face = tile_faces[k]
                if not _compute_coverage(face_indices, face, coverage):
                    continue
                if shading[face, SHADING_TEXTURE] < 0:
                    _paint_plain(shading, face, coverage, colour)
                else:
                    pixel_rad = tiles[y, x, 3] / f32(0.7 * TILE)
                    _find_texels(tile_forms, shading, face, pixel_rad, tile_rays, taps, fractions)
                    _paint_texels(shading, face, texels, taps, fractions, coverage, colour)
            _write_tile(colour, nearest, y, x, image, nearness)


@_compiled
def expose(image: np.ndarray, light: float, noise: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Dim the rows of `image`, and add unit normal `noise` from each row's offset in `starts`."""
    exposed = np.empty_like(image)
    for y in range(len(image)):
        source = image[y]
        target = exposed[y]
        row_noise = noise[starts[y] :]
        for x in range(len(source)):
            value = f32(source[x]) * f32(light)
            value += np.sqrt(f32(4) + value * f32(0.25)) * row_noise[x] + f32(0.5)
            target[x] = min(max(np.int32(value), np.int32(0)), np.int32(255))
    return exposed


@_inlined
def _overlaps_cone(bounds: np.ndarray, face: int, cones: np.ndarray, y: int, x: int) -> bool:
    a = cones[y, x, 0]
    b = cones[y, x, 1]
    c = cones[y, x, 2]
    radius = cones[y, x, 3]
    for k in range(4, -1, -1):  # the face's cone rejects the most
        side = bounds[face, k, 0] * a + bounds[face, k, 1] * b + bounds[face, k, 2] * c
        if not side + bounds[face, k, 3] + radius >= 0:
            return False
    return True


@_inlined
def _rotate_rows(row_motion: np.ndarray, top_row: np.float32, rays: np.ndarray) -> None:
    """Rotate each ray to the time of its row, to second order in the angle."""
    for s in range(SAMPLES):
        for i in range(_PIXELS):
            row = top_row + f32(i // TILE)
            a, b, c = row_motion[0, 0] * row, row_motion[0, 1] * row, row_motion[0, 2] * row
            x, y, z = rays[s, 0, i], rays[s, 1, i], rays[s, 2, i]
            dx, dy, dz = b * z - c * y, c * x - a * z, a * y - b * x
            rays[s, 0, i] = x + dx + f32(0.5) * (b * dz - c * dy)
            rays[s, 1, i] = y + dy + f32(0.5) * (c * dx - a * dz)
            rays[s, 2, i] = z + dz + f32(0.5) * (a * dy - b * dx)


@_inlined
def _translate_forms(
    forms: np.ndarray, face: int, row_motion: np.ndarray, row: np.float32, translated: np.ndarray
) -> None:
    """Write the face's forms for rays that start where the camera is at the time of `row`."""
    x, y, z = row_motion[1, 0] * row, row_motion[1, 1] * row, row_motion[1, 2] * row
    for s in range(SAMPLES):
        w = forms[face, s, 0] * x + forms[face, s, 1] * y + forms[face, s, 2] * z
        u = forms[face, s, 3] * x + forms[face, s, 4] * y + forms[face, s, 5] * z
        v = forms[face, s, 6] * x + forms[face, s, 7] * y + forms[face, s, 8] * z
        for k in range(3):
            translated[face, s, k] = forms[face, s, k] / (f32(1) - w)
            translated[face, s, 3 + k] = forms[face, s, 3 + k] + u * translated[face, s, k]
            translated[face, s, 6 + k] = forms[face, s, 6 + k] + v * translated[face, s, k]


@_inlined
def _cast_rays(
    forms: np.ndarray,
    face: int,
    kind: float,
    rays: np.ndarray,
    nearest: np.ndarray,
    face_indices: np.ndarray,
) -> None:
    slant = f32(kind == TRIANGLE)
    square = (kind != DISC) & (kind != BALL)
    for s in range(SAMPLES):
        w0, w1, w2 = forms[face, s, 0], forms[face, s, 1], forms[face, s, 2]
        u0, u1, u2 = forms[face, s, 3], forms[face, s, 4], forms[face, s, 5]
        v0, v1, v2 = forms[face, s, 6], forms[face, s, 7], forms[face, s, 8]
        for i in range(rays.shape[2]):
            x, y, z = rays[s, 0, i], rays[s, 1, i], rays[s, 2, i]
            w, u, v = w0 * x + w1 * y + w2 * z, u0 * x + u1 * y + u2 * z, v0 * x + v1 * y + v2 * z
            hit = (w > nearest[s, i]) & (u >= 0) & (v >= 0) & (u + slant * v <= w) & (v <= w)
            hit &= square | (u * (w - u) + v * (w - v) >= f32(0.25) * w * w)
            # Maxima, because conditional stores are slow on AMD. Faces come in rising order.
            nearest[s, i] = max(nearest[s, i], w if hit else f32(0))
            face_indices[s, i] = max(face_indices[s, i], i32(face) if hit else i32(_SKY))


@_inlined
def _clear_tile(
    rays: np.ndarray,
    y: int,
    x: int,
    tile_rays: np.ndarray,
    nearest: np.ndarray,
    face_indices: np.ndarray,
    colour: np.ndarray,
) -> None:
    for s in range(SAMPLES):
        for i in range(_PIXELS):
            nearest[s, i] = 0
            face_indices[s, i] = _SKY
        for k in range(3):
            for i in range(_PIXELS):
                tile_rays[s, k, i] = rays[y, x, s, k, i]
    for k in range(3):
        for i in range(_PIXELS):
            colour[k, i] = 0.5  # so that truncation rounds


@_inlined
def _compute_coverage(face_indices: np.ndarray, face: int, coverage: np.ndarray) -> bool:
    """Write the fraction of each pixel that `face` covers. Return whether any is above 0."""
    total = i32(0)
    face_index = i32(face)
    for i in range(coverage.shape[0]):
        count = i32(0)
        for s in range(SAMPLES):
            count = i32(count + (face_indices[s, i] == face_index))
        coverage[i] = f32(count) * f32(1 / SAMPLES)
        total = i32(total | count)
    return bool(total)


@_inlined
def _paint_sky(sky: np.ndarray, rays: np.ndarray, coverage: np.ndarray, colour: np.ndarray) -> None:
    for k in range(3):
        for i in range(_PIXELS):
            rise = sky[2, 0] * rays[1, 0, i] + sky[2, 1] * rays[1, 1, i] + sky[2, 2] * rays[1, 2, i]
            high = np.sqrt(rise if rise > 0 else f32(0))
            value = sky[0, k] + high * (sky[1, k] - sky[0, k])
            colour[k, i] += coverage[i] * value if rise == rise else f32(0)


@_inlined
def _paint_plain(shading: np.ndarray, face: int, coverage: np.ndarray, colour: np.ndarray) -> None:
    for k in range(3):
        value = shading[face, k]
        for i in range(_PIXELS):
            colour[k, i] += coverage[i] * value


@_inlined
def _find_texels(
    forms: np.ndarray,
    shading: np.ndarray,
    face: int,
    pixel_rad: float,
    rays: np.ndarray,
    taps: np.ndarray,
    fractions: np.ndarray,
) -> None:
    """Write each pixel's four texel indices at its mip level, and its bilinear weights."""
    w0, w1, w2 = forms[face, 1, 0], forms[face, 1, 1], forms[face, 1, 2]
    u0, u1, u2 = forms[face, 1, 3], forms[face, 1, 4], forms[face, 1, 5]
    v0, v1, v2 = forms[face, 1, 6], forms[face, 1, 7], forms[face, 1, 8]
    u_tiles = shading[face, U_TILES]
    v_tiles = -shading[face, V_TILES]
    spread = max(pixel_rad, shading[face, BLUR_RAD]) * shading[face, TILES_PER_M]
    grazing = f32(0.3) / shading[face, PLANE_M]
    for i in range(_PIXELS):
        x, y, z = rays[1, 0, i], rays[1, 1, i], rays[1, 2, i]
        w = w0 * x + w1 * y + w2 * z
        distance = f32(1) / w
        u, v = (
            (u0 * x + u1 * y + u2 * z) * distance * u_tiles,
            (v0 * x + v1 * y + v2 * z) * distance * v_tiles,
        )
        u, v = (u if w > f32(1e-5) else f32(0)), (v if w > f32(1e-5) else f32(0))
        footprint = spread * distance * (f32(0.7) + grazing * distance)  # in tiles
        side = f32(1)
        for level in range(1, LEVELS):
            side = f32(1 << level) if footprint < f32(1.35 / (1 << level)) else side
        u = (u - np.floor(u)) * side - f32(0.5)
        v = (v - np.floor(v)) * side - f32(0.5)
        left, top = np.floor(u), np.floor(v)
        fractions[0, i], fractions[1, i] = u - left, v - top
        width = i32(side)
        start = i32(width * width)  # the offset of this mip level
        taps[0, i] = start + i32((i32(top) & (width - 1)) * width) + (i32(left) & (width - 1))
        taps[1, i] = start + i32((i32(top) & (width - 1)) * width) + (i32(left) + 1 & (width - 1))
        taps[2, i] = start + i32((i32(top) + 1 & (width - 1)) * width) + (i32(left) & (width - 1))
        taps[3, i] = (
            start + i32((i32(top) + 1 & (width - 1)) * width) + (i32(left) + 1 & (width - 1))
        )


@_inlined
def _paint_texels(
    shading: np.ndarray,
    face: int,
    texels: np.ndarray,
    taps: np.ndarray,
    fractions: np.ndarray,
    coverage: np.ndarray,
    colour: np.ndarray,
) -> None:
    texture = np.uint32(shading[face, SHADING_TEXTURE])
    for tap in range(4):
        for i in range(_PIXELS):
            taps[tap, i] = texels[texture, np.uint32(taps[tap, i])]
    for k in range(3):
        tint = shading[face, k]
        shift = 8 * k
        for i in range(_PIXELS):
            a, b = _extract_byte(taps[0, i], shift), _extract_byte(taps[1, i], shift)
            c, d = _extract_byte(taps[2, i], shift), _extract_byte(taps[3, i], shift)
            upper, lower = a + fractions[0, i] * (b - a), c + fractions[0, i] * (d - c)
            colour[k, i] += coverage[i] * tint * (upper + fractions[1, i] * (lower - upper))


@_inlined
def _extract_byte(texel: int, shift: int) -> np.float32:
    return f32(i32(np.uint32(texel) >> np.uint32(shift) & np.uint32(255)))


@_inlined
def _write_tile(
    colour: np.ndarray, nearest: np.ndarray, y: int, x: int, image: np.ndarray, nearness: np.ndarray
) -> None:
    for down in range(TILE):
        for across in range(TILE):
            i = down * TILE + across
            row, column = np.uint64(y * TILE + down), np.uint64(x * TILE + across)
            nearness[row, column] = nearest[1, i]
            for k in range(3):
                image[row, column, k] = min(i32(colour[k, i]), 255)
