"""Makes Ctrl-C stop a run within seconds, even inside a library call that Python cannot interrupt."""

import os
import signal
import socket
import sys
import threading
import time

GRACE_SECONDS = 3
STATUS = 130
STOPPED = "Stopped. What finished is kept: run the same command to resume."


def watch() -> None:
    """After the grace the process ends abruptly. A store survives that as it does any kill."""
    listening, speaking = socket.socketpair()
    speaking.setblocking(False)
    signal.set_wakeup_fd(speaking.detach())

    def wait() -> None:
        while listening.recv(1) != bytes([signal.SIGINT]):
            pass
        time.sleep(GRACE_SECONDS)
        cursor = "\x1b[?25h" * sys.stderr.isatty()  # The progress bars hid it.
        os.write(2, f"{cursor}\n{STOPPED}\n".encode())
        os._exit(STATUS)

    threading.Thread(target=wait, daemon=True).start()
