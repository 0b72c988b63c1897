"""A TCP server on a free port, and a camera that serves Motion JPEG from it."""

import contextlib
import socket
import socketserver
import threading
import time

import cv2


class ThreadedTcpServer:
    """Subclasses define `serve(connection)`. Each connection has a thread."""

    def __init__(self):
        outer = self
        self._connections = set()

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                outer._connections.add(self.request)
                with contextlib.suppress(OSError):
                    outer.serve(self.request)

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def encode_jpeg(image):
    return cv2.imencode(".jpg", image[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 90))[1].tobytes()


class FakeHttpCamera(ThreadedTcpServer):
    def __init__(self, render_image, fps=30):
        super().__init__()
        self._render_image = render_image
        self._fps = fps
        self.url = f"http://{self.address}/video"

    def serve(self, connection):
        connection.recv(4096)
        kind = b"Content-Type: multipart/x-mixed-replace;boundary=cut"
        connection.sendall(b"HTTP/1.0 200 OK\r\n" + kind + b"\r\n\r\n")
        while True:
            due_s = time.perf_counter() + 1 / self._fps
            data = encode_jpeg(self._render_image())
            head = b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(data)
            connection.sendall(head + data + b"\r\n")
            time.sleep(max(due_s - time.perf_counter(), 0))


@contextlib.contextmanager
def reserve_closed_port(kind=socket.SOCK_STREAM):
    """Yield a loopback address that is bound but accepts no connection."""
    with socket.socket(type=kind) as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def find_free_udp_port():
    with reserve_closed_port(socket.SOCK_DGRAM) as address:
        return int(address.rpartition(":")[2])
