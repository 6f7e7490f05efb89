"""Keeps our own errors from the program, and the program's from being taken for ours."""

import itertools
import sys
import threading
import traceback


def is_from_signal(error: BaseException) -> bool:
    """Python runs a signal's handler in the middle of any code, ours too."""
    if threading.get_ident() != threading.main_thread().ident:
        return False
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    # A handler is known by its last argument: the frame that it interrupted.
    # Our own code raises no `SystemExit` or `KeyboardInterrupt`.
    return not isinstance(error, Exception) or any(
        (value[-1] if type(value) is tuple and value else value) is interrupted
        for interrupted, frame in itertools.pairwise(frames)
        for value in frame.f_locals.values()
    )


def raise_if_the_programs(error: BaseException) -> None:
    """For an error that was caught around our own code, such as an alarm's `TimeoutError`."""
    if not isinstance(error, Exception) or is_from_signal(error):
        raise error


def warn(text: str) -> None:
    # The program may have closed it, or put anything in its place.
    try:
        sys.stderr.write(f"kernspan: {text}\n")
    except Exception as error:  # noqa: BLE001  The program comes first.
        raise_if_the_programs(error)


class _Ignored:
    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _: object) -> bool:
        if error is not None:
            raise_if_the_programs(error)
        return True


# For `with`: it ends the block at an error of ours.
IGNORED = _Ignored()
