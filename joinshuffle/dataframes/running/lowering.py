"""Replace the steps under a tree's cut with tasks. On the client the cut rests on guesses, which the driver checks."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dask.task_spec import List, Task, TaskRef
from dask.typing import Key
from distributed import Client

from joinshuffle.cluster.dask_internals.frame_expressions import spec_of, token_of
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.cluster.dask_internals.worker_calls import result_of
from joinshuffle.dataframes.conversion.assembly import assembled
from joinshuffle.dataframes.lifting.cutting import Cut, cut
from joinshuffle.dataframes.lifting.facts import Facts
from joinshuffle.dataframes.lifting.results import Result
from joinshuffle.dataframes.lifting.watching import with_aligned_merges_restored
from joinshuffle.dataframes.running.dealt_partitions import DealtPartitions, dealt_for
from joinshuffle.dataframes.running.driver_tasks import Driver, Partitions, lazy_steps, settings_for
from joinshuffle.dataframes.running.resolving import Resolver
from joinshuffle.errors import deep_recursion
from joinshuffle.settings import from_dask_config


def lowered(root: Step) -> Step:
    """Return a tree that Dask can compute. Nothing runs, and no data is read."""
    with deep_recursion():
        root = with_aligned_merges_restored(root)
        return _with_tasks(root, cut([root], Facts()))


def _with_tasks(root: Step, found: Cut) -> Step:
    replacements: dict[Step, Step] = {}
    for result in found.results:
        replacements.update(zip(result.steps, _lazy(result, found.lifter.facts), strict=True))
    return root.with_steps(replacements)


def _lazy(result: Result, facts: Facts) -> list[Step]:
    watched = [step for step in result.steps if step in facts.watched]
    name = token_of(list(result.steps), watched, from_dask_config())
    lease = next(spec for step in result.steps for spec in map(spec_of, step.walk()) if spec).lease
    shapes = [(step.meta, known) for step, known in zip(result.steps, result.divisions, strict=True)]
    return lazy_steps(name, _FrameJob(result.steps, watched), lease, shapes)


@dataclass(frozen=True)
class _FrameJob:
    steps: Sequence[Step]
    watched: Sequence[Step]

    def run(self, driver: Driver) -> Partitions:
        facts = Facts(watched=set(self.watched))
        with Resolver(driver.engine, driver.checkpoint, settings_for(driver, {}), facts) as resolver:
            return self._run(driver, resolver)

    def _run(self, driver: Driver, resolver: Resolver) -> Partitions:
        while self._is_one_query(found := resolver.resolved(self.steps, self._is_one_query)):
            (result,) = found.results
            with resolver.noting_refusal():
                dealt = dealt_for(driver, result.query, result.tallying)
                return DealtPartitions(dealt, result.outputs, partial(assembled, result.assemblies))
        return self._by_dask(found, driver, resolver)

    def _is_one_query(self, found: Cut) -> bool:
        return [list(result.steps) for result in found.results] == [list(self.steps)]

    def _by_dask(self, found: Cut, driver: Driver, resolver: Resolver) -> Partitions:
        """Have Dask compute the steps that the data has shown not to be exact, over queries that are cut lower."""
        whole, count = _with_tasks(Step.sequence(self.steps), found), driver.recipe.partitions
        graph, keys = whole.graph()
        if any(len(each) != count for each in keys):
            graph, keys = whole.graph(count)
        name = f"joinshuffle_partition-{uuid.uuid4().hex}"
        tasks = [Task((name, at), tuple, List(*map(TaskRef, row))) for at, row in enumerate(zip(*keys, strict=True))]
        resolver.compute(graph | {task.key: task for task in tasks}, [], made := [task.key for task in tasks])
        driver.keep(made)
        return _DaskPartitions(made)


@dataclass(frozen=True)
class _DaskPartitions:
    keys: Sequence[Key]
    fingerprint = nbytes = 0

    def read(self, partition: int, client: Client) -> Sequence[Any]:
        parts: Sequence[Any] = result_of(client, self.keys[partition])
        return parts
