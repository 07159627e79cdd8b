"""Picks the order that a client's arguments ask for."""

from __future__ import annotations

from prefetchd_client.arguments import Arguments, Options
from prefetchd_client.order.planned import PlannedOrder
from prefetchd_client.order.protocol import Order, OrderedDataset
from prefetchd_client.order.ranks import sharding_world
from prefetchd_client.order.sampled import SamplerOrder
from prefetchd_client.order.split_sampler import SplitSamplerOrder
from prefetchd_client.order.streamed import StreamOrder
from prefetchd_client.protocol.ordering import Asked


def choose_order(
    arguments: Arguments, options: Options, dataset: OrderedDataset, shuffle: bool
) -> Order:
    if dataset.is_stream():
        _check_stream(arguments, options, shuffle)
        return StreamOrder(arguments, options, dataset)
    if options.steps_per_epoch or options.end_together:
        raise ValueError(
            "steps_per_epoch and end_together are for an IterableDataset. With shard=True, the "
            "ranks of a map-style dataset already end together."
        )
    if isinstance(arguments, Arguments):
        arguments.add_samplers(shuffle and options.weights is None, dataset)
    if not isinstance(options.shard, bool):
        sharding_world(options.shard)
    sampler = arguments.sampler if arguments.batch_sampler is None else arguments.batch_sampler
    if sampler is None:
        return PlannedOrder(arguments, options, dataset, shuffle)
    reorders = options.asked != Asked() or options.weights is not None
    if options.shard in (False, (0, 1)) and not reorders:
        return SamplerOrder(arguments, options, dataset, sampler)
    from torch.utils.data import RandomSampler, SequentialSampler

    # Those that a DataLoader makes for itself say no more than `shuffle` does.
    inner = arguments.sampler
    made = arguments.batch_size is not None or arguments.batch_sampler is None
    if made and type(inner) in (RandomSampler, SequentialSampler):
        whole = inner.data_source is arguments.dataset and not getattr(inner, "_num_samples", None)
        if whole and not getattr(inner, "replacement", False) and arguments.generator is None:
            return PlannedOrder(arguments, options, dataset, type(inner) is RandomSampler)
    if reorders:
        raise ValueError(
            "weights, group_by_aspect and repeat_threshold change the client's own order, but here "
            "a sampler or generator decides the order. Use shuffle=True, shard= and seed= instead."
        )
    if arguments.generator is not None:
        raise ValueError("shard needs one seed for all ranks, so pass seed= and no generator.")
    return SplitSamplerOrder(arguments, options, dataset, sampler)


def _check_stream(arguments: Arguments, options: Options, shuffle: bool) -> None:
    # A wrapped DataLoader has checked its arguments already, and has made dummy samplers.
    direct = isinstance(arguments, Arguments)
    given = {
        "shuffle": shuffle,
        "sampler": direct and arguments.sampler is not None,
        "batch_sampler": direct and arguments.batch_sampler is not None,
        "shard": options.shard not in (False, (0, 1)),
        "weights": options.weights is not None,
        "on_error": options.on_error != "raise",
    }
    if name := next((name for name, used in given.items() if used), None):
        raise ValueError(
            f"{name} needs samples by index, and an IterableDataset has none. It shuffles, shards "
            "and skips bad samples by itself, in __iter__."
        )
