"""Round trips of a policy that does nothing, on loopback, paced at 60 fps, beside the peers.

The paths alternate in short blocks, so that machine drift affects all equally. Each client runs in
its own process. The defaults take about 2 minutes; `--with all` adds the other transports and gRPC.
The peers need: pip install -r benchmarks/requirements.txt --no-deps
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import peers
import psutil

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import AsyncClient, Client, fly
from holeshot.protocol import Frame, Hello

BENCHMARK_DIRECTORY = Path(__file__).parent
HOLESHOT_PATHS = ["tcp", "fly", "shm", "plug-in", "ws", "tls", "jpeg", "async"]
DEFAULT_PATHS = "openpi,zeromq,zenoh,iceoryx2,tcp,fly,shm,plug-in"
DEFAULT_SIZES = "320x180,640x360,752x480,1280x720,1920x1080,3840x2160"
BLOCK_FRAMES = 30
WARM_UP_FRAMES = 3
PERIOD_S = 1 / 60
BUDGET_S = 5.0  # so that slow frames are timed in full, as the peers' are
LARGE_IMAGE_BYTES = 5e6  # larger sizes get half the frames, because some peers take 0.1 s on each


def make_test_image(width, height):
    """Return a gradient with sensor noise, whose JPEG is about as large as a camera's."""
    ramp = np.add.outer(np.arange(height) * 120 / height, np.arange(width) * 120 / width)
    noise = np.random.default_rng(0).normal(8, 2, (height, width, 3))
    return (ramp[..., None] + noise).clip(0, 255).astype(np.uint8)


def generate_ticks():
    """Yield the time that remains until each frame of a block."""
    tick_s = time.perf_counter()
    for _ in range(WARM_UP_FRAMES + BLOCK_FRAMES):
        tick_s = max(tick_s + PERIOD_S, time.perf_counter())
        yield max(tick_s - time.perf_counter(), 0)


def time_calls(step, image):
    times_s = []
    for delay_s in generate_ticks():
        time.sleep(delay_s)
        start_s = time.perf_counter()
        reply = step(image)
        times_s.append(time.perf_counter() - start_s)
        assert getattr(reply, "status", "ok") == "ok"
    return times_s


async def time_async_calls(client, image):
    times_s = []
    for delay_s in generate_ticks():
        await asyncio.sleep(delay_s)
        start_s = time.perf_counter()
        reply = await client.step(image)
        times_s.append(time.perf_counter() - start_s)
        assert reply.status == "ok"
    return times_s


class TimedSource:
    """Times `fly` from each `capture` to its `apply`, and reports a block at a time to `pipe`."""

    def __init__(self, pipe, image):
        self._pipe = pipe
        self._image = image
        self._captures_s = [0.0]  # by frame id
        self._times_s = []
        self.done = not pipe.recv()

    def hello(self):
        return Hello()

    def capture(self):
        self._captures_s.append(time.perf_counter())
        return Frame(self._image)

    def apply(self, reply):
        if reply.status == "ok":
            self._times_s.append(time.perf_counter() - self._captures_s[reply.frame_id])

    def advance(self, dt_s):
        if len(self._times_s) >= WARM_UP_FRAMES + BLOCK_FRAMES and not self.done:
            self._pipe.send(self._times_s)
            self._times_s = []
            self.done = not self._pipe.recv()


def run_client_process(pipe, name, address, size):
    image = make_test_image(*size)
    settings = {"budget_s": BUDGET_S, "encoding": "jpeg" if name == "jpeg" else "auto"}
    if name == "fly":
        fly(TimedSource(pipe, image), address, **settings)
    elif name == "async":

        async def run_blocks():
            async with AsyncClient(address, **settings) as client:
                while pipe.recv():
                    pipe.send(await time_async_calls(client, image))

        asyncio.run(run_blocks())
    elif name in peers.CLIENTS:
        step = peers.CLIENTS[name](address)
        while pipe.recv():
            pipe.send(time_calls(step, image))
    else:
        with Client(address, "idle" if name == "plug-in" else "hover", **settings) as client:
            while pipe.recv():
                pipe.send(time_calls(client.step, image))


def start_peer(stack, name):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, BENCHMARK_DIRECTORY / "peers.py", name, str(port)]
    process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
    stack.callback(process.kill)
    while not psutil.Process(process.pid).net_connections():
        if process.poll() is not None:
            sys.exit(f"{name} did not start; see the top of {__file__}")
        time.sleep(0.05)
    return port, process.pid


def start_servers(stack, names):
    """Return each path's address and server process id."""
    idle_option = f"--policy=idle={BENCHMARK_DIRECTORY / 'idle.py'}:Idle"
    bridge = stack.enter_context(launch_bridge("--policy=hover", idle_option))
    servers = dict.fromkeys(HOLESHOT_PATHS, (bridge.url, bridge.process.pid))
    servers["ws"] = (bridge.ws_url, bridge.process.pid)
    servers["shm"] = (bridge.url.replace("tcp", "shm"), bridge.process.pid)
    if "tls" in names:
        state_directory = stack.enter_context(tempfile.TemporaryDirectory())
        options = "--policy=hover", "--tls", "--state", state_directory
        tls_bridge = stack.enter_context(launch_bridge(*options))
        servers["tls"] = (tls_bridge.url, tls_bridge.process.pid)
    return servers | {name: start_peer(stack, name) for name in names if name in peers.CLIENTS}


def get_cpu_time_s(*pids):
    """Return the CPU time of these processes and their descendants, as the scheduler counts it."""
    parents = [psutil.Process(pid) for pid in pids]
    processes = parents + [child for parent in parents for child in parent.children(True)]
    total_ns = 0
    for process in processes:
        for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
            with contextlib.suppress(OSError):  # the thread has ended
                total_ns += int(path.read_text().split()[0])
    return total_ns / 1e9


def compare_paths(servers, names, size, frame_count):
    context = multiprocessing.get_context("spawn")
    clients = {}
    for name in names:
        pipe, child_pipe = context.Pipe()
        arguments = child_pipe, name, servers[name][0], size
        process = context.Process(target=run_client_process, args=arguments, daemon=True)
        process.start()
        child_pipe.close()
        pipe.send(True)
        clients[name] = pipe, process
    for pipe, _ in clients.values():
        pipe.recv()  # the first block is discarded
    times_s = {name: [] for name in names}
    cpu_times_s = {name: [] for name in names}
    for _ in range(-(-frame_count // BLOCK_FRAMES)):
        for name, (pipe, process) in clients.items():
            before_s = get_cpu_time_s(process.pid, servers[name][1])
            pipe.send(True)
            block_s = pipe.recv()
            used_s = get_cpu_time_s(process.pid, servers[name][1]) - before_s
            times_s[name] += block_s[WARM_UP_FRAMES:]
            cpu_times_s[name].append(used_s / len(block_s))
    for pipe, process in clients.values():
        pipe.send(False)
        process.join()
    percentiles_ms = {name: np.percentile(times_s[name], [50, 99]) * 1e3 for name in names}
    for name, (p50, p99) in percentiles_ms.items():
        zeromq_ms, openpi_ms = (
            percentiles_ms.get(peer, [np.nan] * 2) for peer in ("zeromq", "openpi")
        )
        print(
            f"| {size[0]}x{size[1]} | {name} | {p50:.3f} | {p99:.3f} "
            f"| {np.median(cpu_times_s[name]) * 1e3:.2f} | {zeromq_ms[0] / p50:.2f} "
            f"| {zeromq_ms[1] / p99:.2f} | {openpi_ms[0] / p50:.1f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", default=DEFAULT_SIZES)
    parser.add_argument("--with", dest="names", default=DEFAULT_PATHS)
    parser.add_argument("--frames", type=int, default=120, help="for each size and path")
    arguments = parser.parse_args()
    all_names = [*peers.CLIENTS, *HOLESHOT_PATHS]
    names = all_names if arguments.names == "all" else arguments.names.split(",")
    print("| frame | path | median ms | p99 ms | CPU ms | ZeroMQ / path | at p99 | openpi / path |")
    print("|---" * 8 + "|")
    with contextlib.ExitStack() as stack:
        servers = start_servers(stack, names)
        for size in arguments.sizes.split(","):
            width, height = map(int, size.split("x"))
            is_large = width * height * 3 > LARGE_IMAGE_BYTES
            compare_paths(servers, names, (width, height), arguments.frames // (1 + is_large))


if __name__ == "__main__":
    main()
