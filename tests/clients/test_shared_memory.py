import numpy as np
import pytest

from holeshot.clients.shared_memory import SharedMemoryReader, SharedMemoryWriter

VIEW_FACTORIES = {
    "bytes": lambda pixels: pixels,
    "memoryview": lambda pixels: pixels.data,
    "slice of an image": lambda pixels: np.ndarray((4, 5, 3), np.uint8, pixels.data)[1:, ::2],
}


@pytest.fixture
def writer():
    writer = SharedMemoryWriter(1)
    yield writer
    writer.close()


@pytest.mark.parametrize("make_view", VIEW_FACTORIES.values(), ids=VIEW_FACTORIES)
def test_retained_pixels_are_not_overwritten(writer, make_view):
    reader = SharedMemoryReader()
    rng = np.random.default_rng(0)
    retained = {}
    for value in range(200):
        retained[value] = make_view(
            reader.read_bytes(writer.write_image(np.full((4, 5, 3), value, np.uint8)))
        )
        retained = {old: pixels for old, pixels in retained.items() if rng.random() < 0.7}
        assert all((np.asarray(pixels) == old).all() for old, pixels in retained.items())


def test_released_slots_are_reused_without_copy(writer):
    reader = SharedMemoryReader()
    for _ in range(20):
        assert not reader.read_bytes(
            writer.write_image(np.zeros((4, 5, 3), np.uint8))
        ).flags.owndata
