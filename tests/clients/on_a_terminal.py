"""Runs a command on a terminal behind the given prefix, types a line and Ctrl-C, and shows all."""

import contextlib
import os
import pty
import sys

COMMAND = """
import signal, time
interrupts = []
signal.signal(signal.SIGINT, lambda *_: interrupts.append(1))
line = input()
print("ready", flush=True)
while not interrupts:
    time.sleep(0.01)
time.sleep(0.5)
print(f"read {line}, interrupts: {len(interrupts)}")
"""

pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], [*sys.argv[1:], sys.executable, "-c", COMMAND])
os.write(terminal, b"hello\n")
screen = b""
while b"ready" not in screen:
    screen += os.read(terminal, 1024)
os.write(terminal, b"\x03")
with contextlib.suppress(OSError):
    while more := os.read(terminal, 1024):
        screen += more
print(screen.decode())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
