import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from holeshot.connectors.cameras.camera_clients import FileCameraSource
from holeshot.connectors.cameras.media_reader import MediaReader, list_images, read_image
from holeshot.connectors.cameras.media_writer import open_media_writer
from holeshot.protocol import InputError

RGB = np.zeros((32, 48, 3), np.uint8)
RGB[:16, :, 0], RGB[16:, :24, 2], RGB[16:, 24:] = 250, 200, 120
BGR = RGB[..., ::-1]


def raise_error(error):
    raise error


@pytest.mark.parametrize(
    "stored",
    [
        BGR,
        np.dstack([BGR, np.full((32, 48), 255, np.uint8)]),
        BGR.astype(np.uint16) * 257,
        BGR.astype(np.uint16) * 16,
    ],
    ids=["plain", "alpha", "16 bits", "12 bits in 16"],
)
def test_pixel_formats_give_same_rgb(tmp_path, stored):
    cv2.imwrite(tmp_path / "a.png", stored)
    assert np.abs(read_image(tmp_path / "a.png").astype(int) - RGB).max() <= 1


def test_grey_becomes_three_channels(tmp_path):
    cv2.imwrite(tmp_path / "a.png", RGB[..., 0])
    assert np.array_equal(read_image(tmp_path / "a.png"), RGB[..., [0, 0, 0]])


def test_exif_orientation_is_applied(tmp_path):
    jpeg = cv2.imencode(".jpg", np.rot90(BGR))[1].tobytes()
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    marked = jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:]
    (tmp_path / "a.jpg").write_bytes(marked)
    assert np.abs(read_image(tmp_path / "a.jpg").astype(int) - RGB).mean() < 6


def test_directory_is_sorted_numerically_and_reports_unreadable_files(tmp_path):
    for name in "10.png", "9.PNG", "fráme.png":
        (tmp_path / name).write_bytes(cv2.imencode(".png", BGR)[1].tobytes())
    for name in "5.jpg", "._9.png", "notes.txt":
        (tmp_path / name).write_bytes(b"")
    errors = []
    names = [
        media_frame.path.name for media_frame in MediaReader(tmp_path).read_frames(errors.append)
    ]
    assert names == ["9.PNG", "10.png", "fráme.png"]
    assert len(errors) == 1 and "5.jpg" in str(errors[0])


def test_odd_sized_images_round_trip_through_video(tmp_path):
    (tmp_path / "in").mkdir()
    for index in range(5):
        cv2.imwrite(tmp_path / "in" / f"{index}.png", BGR[:31, : 47 - 20 * (index == 3)])
    reader = MediaReader(tmp_path / "in")
    with open_media_writer(reader, tmp_path / "out.mp4", overwrite=False) as write:
        for media_frame in reader.read_frames(raise_error):
            write(media_frame, media_frame.image)
    video = MediaReader(tmp_path / "out.mp4")
    frames = list(video.read_frames(raise_error))
    assert (video.fps, video.frame_count) == (10, 5)
    assert [media_frame.time_s for media_frame in frames] == pytest.approx(np.arange(5) / 10)
    assert frames[4].image[5, 5] == pytest.approx((250, 0, 0), abs=12)


def test_writer_protects_input_and_existing_output(tmp_path):
    cv2.imwrite(tmp_path / "a.png", BGR)
    (tmp_path / "b.png").write_bytes(b"mine")
    media = MediaReader(tmp_path / "a.png")
    for output, overwrite in (
        (tmp_path, True),
        (tmp_path / "a.png", True),
        (tmp_path / "b.png", False),
    ):
        with pytest.raises(InputError), open_media_writer(media, output, overwrite):
            pass


@pytest.mark.parametrize("name", ["notes.txt", "cut.mp4"])
def test_other_files_are_refused(tmp_path, name):
    (tmp_path / name).write_text("no pictures here\n" * 200)
    with pytest.raises(InputError, match="neither an image nor a video"):
        MediaReader(tmp_path / name)


def write_video(path, times_ms, size=(64, 48), pixel_aspect=1):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 50)
        codec = stream.codec_context
        codec.width, codec.height = size
        codec.sample_aspect_ratio = Fraction(pixel_aspect)
        codec.time_base = Fraction(1, 1000)
        for time_ms in times_ms:
            frame = av.VideoFrame.from_ndarray(cv2.resize(RGB, size), "rgb24")
            frame.pts = time_ms
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return MediaReader(path)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "h264"])
def test_non_square_pixels_are_resampled(tmp_path, suffix):
    video = write_video(tmp_path / f"a.{suffix}", [0], (72, 48), Fraction(8, 9))
    (frame,) = video.read_frames(raise_error)
    assert (frame.size, frame.stored_size) == ((64, 48), (72, 48))


def test_raw_stream_has_times_and_is_written_as_separate_images(tmp_path):
    video = write_video(tmp_path / "a.h264", [0, 20, 40])
    frames = list(video.read_frames(raise_error))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(3) / video.fps)
    with open_media_writer(video, tmp_path / "out", overwrite=False) as write:
        for frame in frames:
            write(frame, frame.image)
    assert len(list((tmp_path / "out").iterdir())) == 3


@pytest.mark.parametrize(("fps", "expected_s"), [(None, [0, 0.02, 0.4]), (10, [0, 0.1, 0.2])])
def test_variable_rate_video_keeps_its_capture_times(tmp_path, fps, expected_s):
    video = write_video(tmp_path / "a.mkv", [1000, 1020, 1400])
    source = FileCameraSource(video, None, fps, raise_error)
    assert [source.capture().captured_s for _ in range(3)] == pytest.approx(expected_s)


@pytest.mark.parametrize(
    "stems",
    [
        ["1700000000.1166666", "1700000000.15", "1700000000.216667", "1700000001"],
        ["t_0.25", "t_0.5", "t_10.0"],
        ["lap1.1", "lap1.2", "lap1.10"],
    ],
)
def test_directory_is_sorted_by_decimal_timestamps_or_counters(tmp_path, stems):
    for stem in stems:
        (tmp_path / f"{stem}.png").touch()
    assert [path.stem for path in list_images(tmp_path)] == stems
