"""Replaces the cost models' choices with random ones. Any chain, tile and valid schedule must be right."""

import contextlib
import dataclasses
from random import Random
from unittest import mock

from stepwell.errors import ModelError
from stepwell.lowering import schedule
from stepwell.lowering.kernels.chain_costs import Tilings
from stepwell.lowering.products import taps


@contextlib.contextmanager
def whims(seed):
    """With no seed, the compiler chooses as it does for users."""
    if seed is None:
        yield
        return
    random = Random(seed)
    schedule_product, schedule_map = schedule.schedule_product, schedule.schedule_map

    def any_tile(tilings, units):
        tile = [random.choice([None, unit, unit * random.choice([2, 3, 5, 8])]) for unit in units]
        return tuple(tile), len(tilings.costs.stages) ** 2 * random.random() * (len(tilings.costs.stages) > 1)

    def any_products(stage, setting):
        return [
            varied(stage, variant, product_fields(random, stage, variant.sum_lanes))
            for variant in schedule_product(stage, setting)
        ]

    def any_map(stage, setting):
        return varied(stage, schedule_map(stage, setting), map_fields(random))

    def varied(stage, strategy, changes):
        for change in changes:
            if random.random() < 0.3:
                with contextlib.suppress(ModelError):
                    changed = dataclasses.replace(strategy, **change)
                    changed.check(stage)
                    strategy = changed
        return strategy

    with (
        mock.patch.object(Tilings, "best", any_tile),
        mock.patch.object(taps, "_LEAST_CHANNELS", 1),
        mock.patch.multiple(schedule, schedule_product=any_products, schedule_map=any_map),
    ):
        yield


def map_fields(random):
    yield {"lanes": random.choice([(1,), (4,), (8, 2), (3,), (16, 4)])}
    yield {"sum_lanes": random.choice([(1,), (4,), (12,), (16, 4)])}
    yield {"sum_terms": random.choice([1, 7, 40])}


def product_fields(random, stage, sum_lanes):
    yield {"finishes_tiles": False}
    yield {"finishes_tiles": True, "lanes": (sum_lanes,)}
    yield {"lanes": random.choice([(1,), (4,), (8, 2), (3,), (16, 4)])}
    yield {"heights": (3, 2), "spans": (random.randint(1, 2), random.randint(1, 3))}
    yield {"unroll": random.randint(1, 3)}
    yield {"panels": random.randint(1, 3)}
    yield {"chunk": random.randint(1, 4)}
    yield {"flattened": random.randint(1, len(stage["axes"]))}
    yield {"blocks_outermost": random.random() < 0.5}
    yield {"depth_axis": random.randrange(len(stage["depth"])), "depth_steps": random.randint(1, 9)}
    yield {"sum_terms": random.choice([1, 7, 40])}
    yield {"copies": True, "copies_along_depth": random.random() < 0.5}
    yield {"scales_sums": random.random() < 0.5}
    yield {"turns_result": True, "flattened": 1, "chunk": random.randint(1, 4)}
    yield {"spreads_group": random.random() < 0.5}
    yield {"prefetches_panels": True, "prefetches_result": True}
