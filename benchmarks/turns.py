"""Times loaders in alternating turns. Each is started once, in a process of its own.

A contender is a generator that yields, for each turn, an iterator of batches. Between its turns
its queue fills, so a turn begins by draining that untimed, and ends by waiting until it is idle.
"""

import contextlib
import itertools
import time
from typing import NamedTuple

from benchmarks.harness import CPUS, FORK, cpu_seconds, rotated

DRAIN = 6 * CPUS, 1.0
"""Both at least this many batches, which is more than any queue holds, and this many seconds."""


class Turn(NamedTuple):
    batches: int
    seconds: float
    cpu_seconds: float  # Of the contender and all the processes that it started.


def alternate(contenders, rounds, seconds):
    """`contenders` maps names to (generator function, *arguments). Returns each one's turns."""
    turns = {name: [] for name in contenders}
    with contextlib.ExitStack() as stack:
        pipes = {name: stack.enter_context(_started(*own)) for name, own in contenders.items()}
        for number in range(rounds):
            for name in rotated(contenders, number):
                pipes[name].send(seconds)
                try:
                    turns[name].append(pipes[name].recv())
                except EOFError:
                    raise RuntimeError(f"{name} failed, with the error above") from None
    return turns


@contextlib.contextmanager
def _started(contender, *arguments):
    ours, theirs = FORK.Pipe()

    def serve():
        ours.close()
        with contextlib.closing(contender(*arguments)) as iterators:
            while (seconds := theirs.recv()) is not None:
                turn = _turn(next(iterators), seconds)
                _wait_until_idle()
                theirs.send(turn)

    (process := FORK.Process(target=serve)).start()
    theirs.close()
    try:
        yield ours
    finally:
        with contextlib.suppress(BrokenPipeError):
            ours.send(None)
        process.join()


def _turn(batches, seconds):
    _take(batches, DRAIN[0], min(DRAIN[1], seconds))
    cpu, begun = cpu_seconds(), time.perf_counter()
    if not (count := _take(batches, 4 * CPUS, seconds)):
        raise RuntimeError("The epoch ended before any batch was timed. Ask for more --images.")
    return Turn(count, time.perf_counter() - begun, cpu_seconds() - cpu)


def _take(batches, least, seconds):
    """Workers tend to finish together, so it stops only after one batch from each."""
    count, end = 0, time.perf_counter() + seconds
    for count, _batch in zip(itertools.count(1), batches):
        if count >= least and not count % CPUS and time.perf_counter() >= end:
            break
    return count


def _wait_until_idle():
    before = -1.0
    while (now := cpu_seconds()) - before > 0.03 * CPUS**0.5:
        before = now
        time.sleep(0.2)
