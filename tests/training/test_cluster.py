import subprocess
import sys

from tests.support.waiting import wait_until

DATASET = [sys.executable, "-m", "holeshot.cli.main", "dataset"]


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


def test_dataset_is_unchanged_when_node_stops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps every node on loopback
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Even with reporting off, the head's API server asks cloud metadata services where it runs.
    monkeypatch.setattr(Node, "start_api_server", lambda *_, **__: None)
    node = {"num_cpus": 1, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        second = cluster.add_node(**node)
        with subprocess.Popen(
            [*DATASET, "--cluster", cluster.address, "gates", "far", "--images=300"]
        ) as process:
            wait_until(
                lambda: process.poll() is not None or len(list(tmp_path.glob("far/images/*"))) > 60,
                120,
            )
            assert process.poll() is None
            cluster.remove_node(second, allow_graceful=False)
        assert process.returncode == 0
    finally:
        cluster.shutdown()
    subprocess.run([*DATASET, "gates", "near", "--images=300", "--jobs=1"], check=True)
    assert len(read_files(tmp_path / "near")) > 300
    assert read_files(tmp_path / "far") == read_files(tmp_path / "near")
