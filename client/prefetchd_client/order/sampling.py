"""Reads a user's sampler, which stays in the rank and is drawn on the calling thread."""

from __future__ import annotations

import base64
import contextlib
import copy
import operator
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from prefetchd_client.errors import DataError
from prefetchd_client.order.steps import PARTNERS, Cursor, Step, shared_key
from prefetchd_client.protocol.inspecting import checksum
from prefetchd_client.protocol.seeds import hash_of, seeds_at

_END = object()
_Draw = tuple[list[Any], Any]


@dataclass(frozen=True)
class SamplerStart:
    """What makes samplers repeat an epoch: their `epoch`, and the torch generator that they use."""

    epoch: int | None = None
    generator: str | None = None
    ended: int | None = None  # After an epoch's last step, the `epoch` that it began with.


@dataclass(frozen=True)
class SamplerReader:
    """Turns a sampler into steps, and can make it repeat an epoch up to a checkpoint."""

    sampler: Any  # Yields lists of indices if `batched`, else single ones.
    batched: bool
    measure: Any  # What has the length: the sampler, or a wrapped loader with its own `__len__`.

    def __len__(self) -> int:
        return len(self.measure)

    @property
    def epoch(self) -> int | None:
        epochs = (getattr(sampler, "epoch", None) for sampler in self.chain())
        return next((epoch for epoch in map(_whole_number, epochs) if epoch is not None), None)

    @property
    def sequential(self) -> bool:
        from torch.utils.data import DistributedSampler, SequentialSampler

        innermost = self.chain()[-1]
        if isinstance(innermost, DistributedSampler):
            return not innermost.shuffle
        return isinstance(innermost, SequentialSampler | range)

    def chain(self) -> list[Any]:
        """Return the sampler, and those that it wraps."""
        found = [self.sampler]
        while (inner := _inner(found[-1])) is not None and not any(inner is s for s in found):
            found.append(inner)
        return found

    def covers(self, size: int) -> bool:
        """Tell whether the sampler is known to set none of a dataset's `size` samples aside."""
        from torch.utils import data

        *outer, inner = self.chain()
        if any(type(sampler) is not data.BatchSampler for sampler in outer):
            return False
        if type(inner) in (data.RandomSampler, data.SequentialSampler):
            return len(inner.data_source) == size
        if type(inner) is data.WeightedRandomSampler:
            return bool((inner.weights > 0).sum() == size)
        return type(inner) is data.DistributedSampler and len(inner.dataset) == size  # type: ignore[arg-type]

    def check_size(self, size: int, *replaced: Any) -> None:
        """Refuse a new dataset of this size if a sampler was made for one that it replaces."""
        for sampler in self.chain():
            held: Any = getattr(sampler, "data_source", getattr(sampler, "dataset", None))
            if any(held is old for old in replaced) and len(held) != size:
                raise ValueError(
                    f"The new dataset has another length, and the {type(sampler).__name__} was "
                    "made for the old one. Make a new PrefetchClient, or use shuffle= and shard= "
                    "in its place."
                )

    def set_epoch(self, epoch: int) -> None:
        for sampler in self.chain():
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    def present_start(self) -> SamplerStart:
        """Return how the next epoch would begin. The user restores the global generator."""
        held = self._held_generator()
        return SamplerStart(self.epoch, None if held is None else _state_of(held))

    def restore(self, start: SamplerStart) -> None:
        if start.epoch is not None:
            self.set_epoch(start.epoch)
            for sampler in self.chain():
                own = _whole_number(getattr(sampler, "__dict__", {}).get("epoch"))
                if own not in (None, start.epoch):
                    sampler.epoch = start.epoch
        if start.generator and (held := self._held_generator()) is not None:
            _restore(held, start.generator)

    def steps(self, cursor: Cursor, seed: int, rank: int, partners: bool) -> Iterator[Step]:
        """Yield the steps after the cursor. It draws one step ahead, to know which is last.

        With `partners`, each step offers the latest indices as the only ones to mix in.
        """
        latest: deque[Any] = deque(maxlen=PARTNERS * partners)
        draws, ahead, start = self._begin(cursor)
        # The sampler's epoch counts too, or a run that restores only that would repeat its seeds.
        key = hash_of("samples", seed, cursor.epoch, rank, start.epoch)
        number = position = trace = 0
        behind: list[Any] = []
        shared = shared_key(cursor.epoch if start.epoch is None else start.epoch)
        while ahead is not None:
            indices, given = ahead
            number, position = number + 1, position + len(indices)
            trace = checksum(indices, trace)
            if number == cursor.position and cursor.trace not in (None, trace):
                raise _no_repeat(cursor)
            ahead = self._draw(draws)
            latest.extend(indices)
            if number > cursor.position:
                after = Cursor(cursor.epoch, number, ahead is None, trace, start)
                seeds = seeds_at(key, range(position - len(indices), position))
                nearby = ahead[0] if ahead else behind
                offered = [*latest, *nearby] if partners else None
                yield Step(indices, seeds, after, given, nearby, (shared, number - 1), offered)
            behind = indices
        if number < cursor.position:
            raise _no_repeat(cursor)

    def _draw(self, draws: Iterator[Any]) -> _Draw | None:
        given: Any = next(draws, _END)
        return None if given is _END else copy_draw(given, self.batched)

    def _begin(self, cursor: Cursor) -> tuple[Iterator[Any], _Draw | None, SamplerStart]:
        import torch

        held = self._held_generator()
        generator = held or torch.default_generator
        with contextlib.ExitStack() as undo:
            if cursor.position and cursor.start.generator:
                if held is None:
                    undo.callback(generator.set_state, generator.get_state())
                _restore(generator, cursor.start.generator)
            before = _state_of(generator)
            epoch = self.epoch
            draws = iter(self.sampler)
            first = self._draw(draws)
            used = before != _state_of(generator)
        return draws, first, SamplerStart(epoch, before if used else None)

    def _held_generator(self) -> Any:
        import torch

        found = (getattr(sampler, "generator", None) for sampler in self.chain())
        return next(
            (generator for generator in found if isinstance(generator, torch.Generator)), None
        )


def copy_draw(given: Any, batched: bool) -> _Draw:
    """Return a step's `indices` and `given`. It copies, since a sampler may refill its list."""
    if not batched:
        return [given], None
    if not (isinstance(given, Iterable) or hasattr(given, "__getitem__")):
        return [given], given  # Such as a slice, which only `__getitems__` can take.
    if type(given) is list or isinstance(given, Iterator):
        return list(given), None
    return list(given), copy.copy(given) if isinstance(given, list) else given


def _whole_number(value: Any) -> int | None:
    """Return an integer of Python's, NumPy's or torch's as an `int`, and anything else as None."""
    with contextlib.suppress(TypeError):
        return operator.index(value)
    return None


def _inner(sampler: Any) -> Any:
    inner = getattr(sampler, "batch_sampler", None)
    return getattr(sampler, "sampler", None) if inner is None else inner


def _state_of(generator: Any) -> str:
    return base64.b64encode(zlib.compress(generator.get_state().numpy().tobytes(), 1)).decode()


def _restore(generator: Any, state: str) -> None:
    import torch

    try:
        data = bytearray(zlib.decompress(base64.b64decode(state)))
        generator.set_state(torch.frombuffer(data, dtype=torch.uint8))
    except (ValueError, RuntimeError, zlib.error) as error:
        raise DataError(f"This state is damaged: its generator cannot be read ({error}).") from None


def _no_repeat(cursor: Cursor) -> DataError:
    return DataError(
        f"Cannot resume at step {cursor.position} of epoch {cursor.epoch}: the sampler does not "
        "give the indices that it gave then. Make it with the same seed, rank and epoch."
    )
