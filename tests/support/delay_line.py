"""`delay_line.py DELAY_MS JITTER_MS` joins the devices tap0 and tap1, for kernels without netem.

Each direction delays a packet by DELAY_MS plus or minus up to JITTER_MS, and keeps the order.
"""

import contextlib
import fcntl
import os
import random
import select
import struct
import sys
import time
from collections import deque

TUNSETIFF = 0x400454CA
IFF_TAP_WITHOUT_PACKET_INFO = 0x1002
MAX_PACKET_BYTES = 2048


def open_tap(name):
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH22x", name, IFF_TAP_WITHOUT_PACKET_INFO))
    return descriptor


def forward_packets(delay_s, jitter_s):
    first, second = open_tap(b"tap0"), open_tap(b"tap1")
    peers = {first: second, second: first}
    queues = {first: deque(), second: deque()}  # by destination: due times and packets
    print("ready", flush=True)
    while True:
        due_s = min((queue[0][0] for queue in queues.values() if queue), default=None)
        timeout_s = None if due_s is None else max(due_s - time.monotonic(), 0)
        for source in select.select(peers, (), (), timeout_s)[0]:
            due_s = time.monotonic() + delay_s + random.uniform(-jitter_s, jitter_s)
            queues[peers[source]].append((due_s, os.read(source, MAX_PACKET_BYTES)))
        for destination, queue in queues.items():
            while queue and queue[0][0] <= time.monotonic():
                with contextlib.suppress(OSError):  # the device is down
                    os.write(destination, queue.popleft()[1])


if __name__ == "__main__":
    forward_packets(float(sys.argv[1]) / 1000, float(sys.argv[2]) / 1000)
