import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client, request
from holeshot.protocol import RefusedError
from tests.support.raw_client import make_image
from tests.support.waiting import wait_until

CONFIGURATION = Path(__file__).parents[2] / "deploy/haproxy.cfg"


def send_admin_command(state, command):
    with socket.socket(socket.AF_UNIX) as admin, contextlib.suppress(OSError):
        admin.connect(str(state / "haproxy.sock"))
        admin.sendall(f"{command}\n".encode())
        return admin.makefile().read()
    return ""


@pytest.mark.skipif(not shutil.which("haproxy"), reason="needs haproxy")
def test_haproxy_drains_bridge_and_fails_over(tmp_path):
    with contextlib.ExitStack() as stack:
        arguments = ["--policy=hover", "--budget-ms=500", "--tls", "--state", tmp_path]
        bridges = {name: stack.enter_context(launch_bridge(*arguments)) for name in "ab"}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            listen = f"127.0.0.1:{probe.getsockname()[1]}"
        settings = {"LISTEN": listen, "STATE": str(tmp_path)}
        for name, bridge in bridges.items():
            settings[name.upper()] = urlsplit(bridge.url).netloc
            settings[f"{name.upper()}_HTTP"] = str(urlsplit(bridge.ws_url).port)
        haproxy = subprocess.Popen(["haproxy", "-f", CONFIGURATION], env=os.environ | settings)
        stack.enter_context(haproxy)
        stack.callback(haproxy.kill)
        wait_until(lambda: send_admin_command(tmp_path, "show stat").count("L7OK") == 2)
        url = f"tls://{listen}?{urlsplit(bridges['a'].url).query}"

        def count_flights():
            return {
                name: len(request(bridge.url, "list")["flights"])
                for name, bridge in bridges.items()
            }

        first = stack.enter_context(Client(url))
        first.swap("hover")
        first_name, second_name = sorted(bridges, key=count_flights().get, reverse=True)
        send_admin_command(tmp_path, f"set server bridges/{first_name} state maint")
        stack.enter_context(Client(url))
        assert count_flights() == {"a": 1, "b": 1}
        wait_until(lambda: first.step(make_image()).status == "ok")
        assert not first.notices
        with pytest.raises(RefusedError, match="another bridge"):  # both flights are number 1
            first.swap("hover")
        bridges.pop(first_name).process.kill()
        wait_until(lambda: first.step(make_image()).status == "ok" and first.notices)
        assert count_flights() == {second_name: 2}
