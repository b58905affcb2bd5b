"""Runs a command in a new network namespace, with loopback up and a silent server on port 80."""

import fcntl
import socket
import struct
import subprocess
import sys

SIOCSIFFLAGS = 0x8914
IFF_UP = 1

with socket.socket() as control:
    fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH", b"lo", IFF_UP).ljust(40, b"\0"))
with socket.create_server(("", 80)):
    sys.exit(subprocess.run(sys.argv[1:], check=False).returncode)
