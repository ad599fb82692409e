"""Ctrl-C and SIGTERM stop a command once. A repeat must not cut its cleaning up short."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_TO_CLEAN_UP = 10.0  # after that the command may be stuck, and a signal counts again


class _Interrupt(KeyboardInterrupt):
    """If a plain one passes through an `exec`, Python later dies of SIGINT, caught or not."""


class Interrupts:
    """A signal raises KeyboardInterrupt. After one, the process is expected to exit."""

    def __init__(self) -> None:
        self.is_interrupted = False
        self._first_asks = self._is_deferring = self._is_pending = False
        self._asked = self._raised = -math.inf

    def __enter__(self) -> Self:
        is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
        self._earlier = {number: signal.getsignal(number) for number in _SIGNALS if is_main}
        self.listen()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, signal.SIG_IGN if self.is_interrupted else handler)
        # Libraries turn it into errors of their own, above all while they are imported.
        if self._raised > -math.inf and isinstance(error, Exception):
            raise KeyboardInterrupt from error

    def listen(self) -> None:
        for number in self._earlier:
            signal.signal(number, self._handle)

    def ask_first(self) -> None:
        """From now on the first signal only sets `is_interrupted`."""
        self._first_asks = True

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """A signal that soon follows the one that asked raises when the block has ended."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False
        if self._is_pending:
            self._raise()

    def _handle(self, *_: object) -> None:
        now, is_first, self.is_interrupted = time.monotonic(), not self.is_interrupted, True
        if is_first and self._first_asks:
            self._asked = now
        elif self._is_deferring and now < self._asked + _SECONDS_TO_CLEAN_UP:
            self._is_pending = True
        elif now > self._raised + _SECONDS_TO_CLEAN_UP:
            self._raise()

    def _raise(self) -> None:
        self._raised = time.monotonic()
        raise _Interrupt
