"""Model files as policies: what is read from the graph, what a manifest adds, what is refused."""

import numpy as np
import pytest

from holeshot.policies import Failsafe
from holeshot.policies.loader import list_target_files, load_policy
from holeshot.protocol import Frame, Hello, HoleshotError, ImuSample, Odometry
from tests.support.onnx_models import IMAGE_INPUT, MEAN, write_model

IMAGE = np.full((50, 70, 3), (51, 102, 204), np.uint8)
WHITE = np.full((36, 64, 3), 255, np.uint8)
FORWARD = "float[4] forward = {0, 0, 0.5, 0}"


def write_channel_means(directory, input_type, axes, scale=1.0):
    """The model returns the mean of each channel, then a zero."""
    body = f"""floats = Cast<to = 1>(image)
        means = ReduceMean<keepdims = 0, axes = {axes}>(floats)
        scaled = Mul(means, scale)
        out = Concat<axis = 0>(scaled, zero)"""
    constants = f"float scale = {{{scale}}}, float[1] zero = {{0}}"
    return write_model(directory, f"{input_type} image", "float[N] out", constants, body)


def start_policy(path, manifest=None):
    if manifest is not None:
        path = path.with_suffix(".toml")
        path.write_text(f'model = "m.onnx"\n{manifest}', encoding="utf-8-sig", newline="\r\n")
    policy = load_policy(str(path))()
    policy.start(Hello())
    return policy


@pytest.mark.parametrize(
    ("input_type", "axes", "scale"),
    [
        ("float[1, 3, 20, 30]", [0, 2, 3], 1.0),
        ("float[B, 20, 30, 3]", [0, 1, 2], 1.0),
        ("float[3, H, W]", [1, 2], 1.0),
        ("uint8[1, 20, 30, 3]", [0, 1, 2], 1 / 255),
    ],
)
def test_size_layout_and_type_are_read_from_model(tmp_path, input_type, axes, scale):
    control = start_policy(write_channel_means(tmp_path, input_type, axes, scale)).act(Frame(IMAGE))
    assert control.values == pytest.approx((0.2, 0.4, 0.8, 0), abs=1e-3)


@pytest.mark.parametrize(
    ("operand", "scaling"),
    [
        (255, "unit = Div(image, c)"),
        (1 / 255, "moved = Transpose<perm = [0, 2, 3, 1]>(image) unit = Mul(c, moved)"),
        (254, "unit = Sub(image, c)"),
        (1, "unit = Div(image, c)"),
    ],
)
def test_pixel_range_is_read_from_graph(tmp_path, operand, scaling):
    body = f"{scaling} level = ReduceMean<keepdims = 0>(unit) out = Mul(level, forward)"
    constants = f"{FORWARD}, float c = {{{operand}}}"
    path = write_model(tmp_path, IMAGE_INPUT, "float[4] out", constants, body)
    assert start_policy(path).act(Frame(WHITE)).values == pytest.approx((0, 0, 0.5, 0))


@pytest.mark.parametrize(("name", "size"), [("action_std", 4), ("value", 1), ("features", 4)])
def test_actions_are_found_among_several_outputs(tmp_path, name, size):
    constants = f"{FORWARD}, float[{size}] other = {{{', '.join(['0.6'] * size)}}}"
    body = f"{MEAN} {name} = Mul(level, other) actions = Mul(level, forward)"
    outputs = f"float[{size}] {name}, float[4] actions"
    path = write_model(tmp_path, IMAGE_INPUT, outputs, constants, body)
    assert start_policy(path).act(Frame(WHITE)).values == pytest.approx((0, 0, 0.5, 0))


def test_output_is_clipped_and_counted(tmp_path):
    body = f"{MEAN} out = Mul(level, gains)"
    path = write_model(tmp_path, IMAGE_INPUT, "float[4] out", "float[4] gains = {0,0,1.05,0}", body)
    policy = start_policy(path)
    policy.act(Frame(IMAGE))
    assert policy.notice is None
    assert policy.act(Frame(WHITE)).values == (0, 0, 1, 0)
    assert policy.notice == "output clipped in 1 of 2 frames"
    rates = '[output]\nkind = "rates"\nlow = [0, -8, -8, -2]\nhigh = [1, 8, 8, 2]'
    control = start_policy(path, rates).act(Frame(WHITE))
    assert (control.kind, control.values) == ("rates", (0.5, 0, 8, 0))


def test_external_weights_are_hashed_listed_and_reloaded(tmp_path):
    labels = []
    for pitch in 0.25, 0.5:
        (tmp_path / "m.onnx.data").unlink(missing_ok=True)
        path = write_model(
            *(tmp_path / str(pitch), IMAGE_INPUT, "float[4] out"),
            *(f"float[4] gains = {{0, 0, {pitch}, 0}}", f"{MEAN} out = Mul(level, gains)"),
            save_as_external_data=True,
            location="m.onnx.data",
            size_threshold=0,
        )
        path.with_name("m.onnx.data").rename(tmp_path / "m.onnx.data")
        if not labels:
            path.rename(tmp_path / "m.onnx")
        policy = start_policy(tmp_path / "m.onnx")
        assert policy.act(Frame(WHITE)).values[2] == pitch
        labels.append(policy.model)
    assert labels[0] != labels[1]
    assert list_target_files(str(tmp_path / "m.onnx"))[1] == tmp_path / "m.onnx.data"


def test_recurrent_state_is_fed_back_and_crosses_a_swap(tmp_path):
    body = f"{MEAN} step = Mul(level, tenth) h_out = Add(h_in, step) out = Mul(h_out, forward)"
    inputs = f"{IMAGE_INPUT}, float[4] h_in"
    constants = f"{FORWARD}, float tenth = {{0.1}}"
    path = write_model(tmp_path, inputs, "float[4] h_out, float[4] out", constants, body)
    first, second = start_policy(path), start_policy(path)
    assert [first.act(Frame(WHITE)).values[2] for _ in range(2)] == pytest.approx([0.05, 0.1])
    second.import_state(first.export_state())
    assert second.act(Frame(WHITE)).values[2] == pytest.approx(0.15)


def test_frame_stack_is_oldest_first_and_normalised(tmp_path):
    body = "out = ReduceMean<keepdims = 0, axes = [0, 2, 3]>(image)"
    path = write_model(tmp_path, "float[1, 4, 8, 8] image", "float[4] out", FORWARD, body)
    policy = start_policy(path, "[inputs.image]\nframe_stack = 4\nmean = 0.5\nstd = 2")
    policy.act(Frame(WHITE))
    assert policy.act(Frame(WHITE * 0)).values == pytest.approx((0.25, 0.25, 0.25, -0.25))


@pytest.mark.parametrize(
    ("source", "input_type", "expected"),
    [
        ("images.down", "float[1, 3, 8, 8]", 1.0),
        ("depth", "float[1, 1, 8, 8]", 0.75),
        ("extras.rpm", "float[B, 2]", 0.3),
        ("imu", "float[1, 6]", 0.5),
        ("odometry", "float[13]", 4 / 13),
    ],
)
def test_source_reaches_its_input(tmp_path, source, input_type, expected):
    body = f"{MEAN} out = Mul(level, forward)"
    path = write_model(tmp_path, f"{input_type} image", "float[4] out", FORWARD, body)
    policy = start_policy(path, f'[inputs.image]\nsource = "{source}"')
    frame = Frame(
        IMAGE,
        odometry=Odometry((1, 0, 0), (0, 2, 0), (0, 0, 0, 1)),
        imu=(ImuSample(0, (0, 0, 0), (0, 0, 0)), ImuSample(0.01, (1, 1, 1), (1, 1, 1))),
        images={"down": WHITE},
        depth_m=np.full((20, 30), 0.75, np.float32),
        extras={"rpm": np.array([0.2, 0.4])},
    )
    assert policy.act(frame).values[2] == pytest.approx(expected / 2)
    assert source == "imu" or isinstance(policy.act(Frame(IMAGE)), Failsafe)


def test_output_with_step_axis_is_a_chunk(tmp_path):
    constants = "float[1, 2, 4] steps = {0, 0, 0.1, 0, 0, 0, 0.2, 0}"
    body = f"{MEAN} out = Mul(level, steps)"
    path = write_model(tmp_path, IMAGE_INPUT, "float[1, 2, 4] out", constants, body)
    chunk = start_policy(path).act(Frame(WHITE))
    assert [control.values[2] for control in chunk] == pytest.approx([0.1, 0.2])


def test_batch_gives_each_flight_its_own_result(tmp_path):
    body = """level = ReduceMean<axes = [1, 2, 3]>(image) flat = Flatten(level)
        out = Mul(flat, forward)"""
    path = write_model(tmp_path, "float[B, 3, H, W] image", "float[B, 4] out", FORWARD, body)
    frames = [Frame(WHITE), Frame(IMAGE), Frame(WHITE // 2)]
    policies = [start_policy(path) for _ in frames]
    assert policies[0].is_batchable
    batched = [control.values[2] for control in policies[0].act_batch(policies, frames)]
    assert batched == pytest.approx([0.5, 119 / 510, 127 / 510], abs=1e-4)


def test_ambiguous_model_is_refused_with_manifest_that_then_loads(tmp_path):
    body = f"{MEAN} a = Mul(level, forward) b = Mul(speed, forward)"
    inputs = f"{IMAGE_INPUT}, float[1] speed"
    path = write_model(tmp_path, inputs, "float[4] a, float[4] b", FORWARD, body)
    with pytest.raises(HoleshotError, match=r"input speed is unknown.*output") as refusal:
        start_policy(path)
    template = str(refusal.value).partition('model = "m.onnx"')[2]
    manifest = template.replace('"?"', '"extras.speed"', 1).replace('"?"', '"b"')
    frame = Frame(IMAGE, extras={"speed": np.float32(0.4)})
    assert start_policy(path, manifest).act(frame).values[2] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("input_type", "manifest", "message"),
    [
        ("float[1, 5, 20, 30]", None, "source of the input image is unknown"),
        ("int64[1, 3, 20, 30]", None, "source of the input image is unknown"),
        ("float[1, 1, 20, 30]", None, r"shape \(2,\); expected four values"),
        ("float[1, 5, 20, 30]", '[inputs.image]\nsource = "image"', "layout is unclear"),
        ("float[1, 3, 20, 30]", "[inputs.pixels]", "no input 'pixels'; it has image"),
        ("float[1, 3, 20, 30]", '[inputs.image]\nsource = "lidar"', "source is 'lidar'"),
        ("float[1, 3, 20, 30]", "[inputs.image]\nframestack = 2", "frame_stack"),
        ("float[1, 3, 20, 30]", "[inputs.image]\nmean = [1, 2]", "have 2 values"),
        ("float[1, 3, 20, 30]", "[args]", "'args' is unknown"),
        ("float[1, 3, 20, 30]", "[output", "not valid UTF-8 TOML"),
    ],
)
def test_invalid_model_or_manifest_names_cause(tmp_path, input_type, manifest, message):
    with pytest.raises(HoleshotError, match=message):
        start_policy(write_channel_means(tmp_path, input_type, [0, 2, 3]), manifest).act(
            Frame(IMAGE)
        )


def test_truncated_file_is_refused(tmp_path):
    path = write_channel_means(tmp_path, "float[1, 3, 20, 30]", [0, 2, 3])
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(HoleshotError, match="not a model that onnxruntime loads"):
        start_policy(path)


def test_class_gets_arguments_and_paths_from_manifest(tmp_path):
    (tmp_path / "policy.py").write_text(
        """from holeshot.policies import Policy
from holeshot.protocol import Control
class Mine(Policy):
    def __init__(self, weights, gain=1.0):
        with open(weights) as file:
            self.pitch = gain * float(file.read())
    def act(self, frame):
        return Control.sticks(pitch=self.pitch)
"""
    )
    manifest = tmp_path / "mine.toml"
    manifest.write_text('class = "policy.py:Mine"\n[args]\nweights = "weights.txt"\ngain = 0.5')
    labels = set()
    for weight in 0.4, 0.8:
        (tmp_path / "weights.txt").write_text(str(weight))
        policy = start_policy(manifest)
        assert policy.act(Frame(IMAGE)).values[2] == weight / 2
        labels.add(policy.model)
    assert len(labels) == 2
    with pytest.raises(HoleshotError, match=r"'weights'.*\[args\]"):
        load_policy(f"{tmp_path}/policy.py:Mine")
