"""Notices Ctrl-C even where a library or a plugin swallows it, so that half-done work never passes for finished."""

import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

_END = b"\0"  # No signal has this number.


@contextmanager
def unswallowed() -> Iterator[Callable[[], None]]:
    """Ends in KeyboardInterrupt if the block was interrupted. It gives a function that raises it sooner."""
    heard, older = threading.Event(), sys.exception()

    def stop_if_heard() -> None:
        if heard.is_set():
            raise KeyboardInterrupt

    # Python delivers signals to the main thread only, so Ctrl-C cuts nothing short in another.
    listening = _listening(heard) if threading.current_thread() is threading.main_thread() else nullcontext()
    try:
        with listening, warnings.catch_warnings():
            # scikit-learn's perceptron catches the interrupt, says this, and returns as if it were trained.
            warnings.filterwarnings("error", "Training interrupted by user")
            yield stop_if_heard
    except (Exception, SystemExit) as error:
        if not heard.is_set() and not _follows_interrupt(error, older):
            raise
        raise KeyboardInterrupt from None
    stop_if_heard()


def _follows_interrupt(error: BaseException | None, older: BaseException | None) -> bool:
    """`older` is what the caller was already handling."""
    if error is None or error is older:
        return False
    return isinstance(error, KeyboardInterrupt) or _follows_interrupt(error.__context__, older)


@contextmanager
def _listening(heard: threading.Event) -> Iterator[None]:
    """Python writes each signal's number to the wakeup socket, whichever handler a plugin may have installed."""
    reading, writing = socket.socketpair()
    writing.setblocking(False)

    def listen() -> None:
        while (number := reading.recv(1)) != _END:
            if number[0] == signal.SIGINT:
                heard.set()
            _pass_on(number, earlier)

    listener = threading.Thread(target=listen, daemon=True)
    earlier = signal.set_wakeup_fd(writing.fileno())
    try:
        listener.start()
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        writing.send(_END)
        listener.join()
        reading.close()
        writing.close()


def _pass_on(number: bytes, descriptor: int) -> None:
    """To whoever listened before, such as the command line or an event loop. With nobody, the descriptor is -1."""
    with suppress(OSError):
        if sys.platform == "win32":
            with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as other:
                other.send(number)
        else:
            os.write(descriptor, number)
