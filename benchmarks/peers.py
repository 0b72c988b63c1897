"""The peers that round_trip.py times, each answering a frame with four zeros.

`python peers.py NAME PORT` serves one; `CLIENTS[NAME](port)` returns its step function.
"""

import ctypes
import json
import socket
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

ZEROS = np.zeros((1, 4), np.float32)


def serve_openpi(port):
    from openpi_client.base_policy import BasePolicy
    from openpi_server import WebsocketPolicyServer

    class Hover(BasePolicy):
        def infer(self, obs):
            return {"actions": ZEROS}

    WebsocketPolicyServer(Hover(), "127.0.0.1", port).serve_forever()


def connect_openpi(port):
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    client = WebsocketClientPolicy("127.0.0.1", port)
    return lambda image: client.infer({"image": image})


GRPC_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


def serve_grpc(port):
    """A unary call with bare bytes, which avoids protobuf's copy."""
    import grpc

    def act(request, context):
        np.frombuffer(request, np.uint8)
        return ZEROS.tobytes()

    methods = {"Act": grpc.unary_unary_rpc_method_handler(act)}
    handlers = [grpc.method_handlers_generic_handler("Policy", methods)]
    server = grpc.server(ThreadPoolExecutor(4), handlers, options=GRPC_OPTIONS)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


def connect_grpc(port):
    import grpc

    channel = grpc.insecure_channel(f"127.0.0.1:{port}", GRPC_OPTIONS)
    act = channel.unary_unary("/Policy/Act")
    return lambda image: act(image.tobytes(), wait_for_ready=True)


def serve_sockets(port):
    """The lower bound: blocking sockets, one buffer, no deadline."""
    buffer = memoryview(bytearray(64 << 20))
    with socket.create_server(("127.0.0.1", port)) as server:
        while True:
            with server.accept()[0] as peer:
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while prefix := peer.recv(4, socket.MSG_WAITALL):
                    peer.recv_into(buffer, struct.unpack("<I", prefix)[0], socket.MSG_WAITALL)
                    peer.sendall(ZEROS)


def connect_sockets(port):
    peer = socket.create_connection(("127.0.0.1", port))
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def step(image):
        peer.sendmsg([struct.pack("<I", image.nbytes), image.data])
        return peer.recv(ZEROS.nbytes, socket.MSG_WAITALL)

    return step


def serve_zeromq(port):
    """Request and reply, with no copy of the image at either end."""
    import zmq

    server = zmq.Context().socket(zmq.REP)
    server.bind(f"tcp://127.0.0.1:{port}")
    while True:
        np.frombuffer(server.recv(copy=False), np.uint8)
        server.send(ZEROS)


def connect_zeromq(port):
    import zmq

    client = zmq.Context.instance().socket(zmq.REQ)
    client.connect(f"tcp://127.0.0.1:{port}")

    def step(image):
        client.send(image, copy=False)
        return client.recv()

    return step


def open_zenoh_session(role, port):
    import zenoh

    config = {
        "mode": "peer" if role == "listen" else "client",
        role: {"endpoints": [f"tcp/127.0.0.1:{port}"]},
        "scouting": {"multicast": {"enabled": False}},
    }
    return zenoh.open(zenoh.Config.from_json5(json.dumps(config)))


def serve_zenoh(port):
    """A queryable over TCP, with Zenoh's default shared-memory optimisation of large payloads."""

    def reply(query):
        with query:
            np.frombuffer(query.payload.to_bytes(), np.uint8)
            query.reply("act", ZEROS.tobytes(), express=True)

    with open_zenoh_session("listen", port) as session:
        session.declare_queryable("act", reply)
        threading.Event().wait()


def connect_zenoh(port):
    import zenoh

    session = open_zenoh_session("connect", port)
    querier = session.declare_querier(
        "act", express=True, consolidation=zenoh.ConsolidationMode.NONE
    )
    return lambda image, session=session: querier.get(payload=image.tobytes()).recv().ok.payload


class Iceoryx2Channel:
    """One direction: shared-memory samples, with an event so that the receiver need not spin."""

    def __init__(self, name, is_sender):
        import iceoryx2

        iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
        self._node = iceoryx2.NodeBuilder.new().create(iceoryx2.ServiceType.Ipc)
        name = iceoryx2.ServiceName.new(f"holeshot-benchmark/{name}")
        builder = self._node.service_builder(name).publish_subscribe(iceoryx2.Slice[ctypes.c_uint8])
        samples = builder.max_subscribers(1).open_or_create()
        events = self._node.service_builder(name).event().open_or_create()
        if is_sender:
            strategy = iceoryx2.AllocationStrategy.BestFit
            self._publisher = samples.publisher_builder().allocation_strategy(strategy).create()
            self._notifier = events.notifier_builder().create()
        else:
            self._subscriber = samples.subscriber_builder().create()
            self._listener = events.listener_builder().create()

    def send(self, array):
        sample = self._publisher.loan_slice_uninit(array.nbytes)
        ctypes.memmove(sample.payload_ptr, array.ctypes.data, array.nbytes)
        sample.assume_init().send()
        self._notifier.notify()

    def receive(self):
        while True:
            self._listener.blocking_wait()
            if sample := self._subscriber.receive():
                return sample


def serve_iceoryx2(port):
    requests = Iceoryx2Channel(f"{port}/requests", is_sender=False)
    responses = Iceoryx2Channel(f"{port}/responses", is_sender=True)
    with socket.create_server(("127.0.0.1", port)):  # only signals that the server is ready
        while True:
            sample = requests.receive()
            np.frombuffer(sample.payload().as_memory_view(), np.uint8)
            responses.send(ZEROS)
            sample.delete()


def connect_iceoryx2(port):
    requests = Iceoryx2Channel(f"{port}/requests", is_sender=True)
    responses = Iceoryx2Channel(f"{port}/responses", is_sender=False)

    def step(image):
        requests.send(image)
        return responses.receive().delete()

    return step


PEERS = {
    "openpi": (serve_openpi, connect_openpi),
    "grpc": (serve_grpc, connect_grpc),
    "zeromq": (serve_zeromq, connect_zeromq),
    "zenoh": (serve_zenoh, connect_zenoh),
    "iceoryx2": (serve_iceoryx2, connect_iceoryx2),
    "sockets": (serve_sockets, connect_sockets),
}
SERVERS = {name: serve for name, (serve, _) in PEERS.items()}
CLIENTS = {name: connect for name, (_, connect) in PEERS.items()}

if __name__ == "__main__":
    SERVERS[sys.argv[1]](int(sys.argv[2]))
