"""The peers of link.py: `link_peers.py NAME HOST PORT` runs the `corners` detector on each JPEG."""

import sys

import cv2
import simplejpeg
from peers import ZEROS

from holeshot.evaluation.latency_benchmark import render_start_frame
from holeshot.policies.gates.detectors import load_detector


def serve_zeromq(host, port, detect):
    import zmq

    server = zmq.Context().socket(zmq.REP)
    server.bind(f"tcp://{host}:{port}")
    while True:
        detect(server.recv())
        server.send(ZEROS)


def serve_openpi(host, port, detect):
    from openpi_client.base_policy import BasePolicy
    from openpi_server import WebsocketPolicyServer

    class Detector(BasePolicy):
        def infer(self, obs):
            detect(obs["jpeg"])
            return {"actions": ZEROS}

    WebsocketPolicyServer(Detector(), host, port).serve_forever()


def main():
    name, host, port = sys.argv[1:]
    cv2.setNumThreads(1)
    detector = load_detector("corners")
    hello, frame = render_start_frame(640, 360, 60)
    detector.detect(frame.image, hello.camera)
    print("ready", flush=True)
    serve = serve_zeromq if name == "zeromq" else serve_openpi
    serve(host, int(port), lambda jpeg: detector.detect(simplejpeg.decode_jpeg(jpeg), hello.camera))


if __name__ == "__main__":
    main()
