"""Makes the network devices `near` and `far`, and carries each one's frames to the other so many seconds later."""

import contextlib
import fcntl
import os
import select
import struct
import sys
import time
from collections import deque

TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x2, 0x1000


def make_device(name):
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH22x", name, IFF_TAP | IFF_NO_PI))
    return descriptor


def carry(delay):
    near, far = make_device(b"near"), make_device(b"far")
    print("ready", flush=True)
    under_way = deque()
    while True:
        wait = max(0, under_way[0][0] - time.monotonic()) if under_way else None
        for source in select.select([near, far], [], [], wait)[0]:
            under_way.append((time.monotonic() + delay, far if source == near else near, os.read(source, 1 << 16)))
        while under_way and under_way[0][0] <= time.monotonic():
            _, target, frame = under_way.popleft()
            with contextlib.suppress(OSError):  # The device is not up yet.
                os.write(target, frame)


if __name__ == "__main__":
    carry(float(sys.argv[1]))
