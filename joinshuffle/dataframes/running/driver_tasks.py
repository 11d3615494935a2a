"""These tasks stand for a query in Dask's graph: a driver that runs it stage by stage, and a reader for each partition.

    recipe -> driver -> readers
    data, driver -> keepers -> readers

The driver submits tasks as a client would, and leaves the thread pool to them. Data that it reads by key, such as a
persisted frame, is kept by tasks that wait for the driver.
"""

from __future__ import annotations

import contextlib
import operator
import pickle
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future

from joinshuffle.cluster.connection import current_client
from joinshuffle.cluster.dask_internals.cluster_identity import address_of, identity_of, is_foreign
from joinshuffle.cluster.dask_internals.default_client import current_on_this_thread
from joinshuffle.cluster.dask_internals.frame_expressions import layer_step, pickled_without_data
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.cluster.dask_internals.graph_submission import submit_graph
from joinshuffle.cluster.dask_internals.lent_futures import LentFuture, LentUnderAlias
from joinshuffle.cluster.dask_internals.task_clients import (
    UnfusedTask,
    give_up,
    outside_thread_pool,
    running_worker,
)
from joinshuffle.cluster.dask_internals.worker_state import current_key, is_cancelled
from joinshuffle.cluster.depots import Label
from joinshuffle.cluster.interruption import Cancelled, Interrupted
from joinshuffle.cluster.kept_results import DIFFERENT, LOST, Lease
from joinshuffle.dataframes.running.homes import Home
from joinshuffle.errors import Error, deep_recursion
from joinshuffle.execution.driver.engine import Engine, shared_engine
from joinshuffle.settings import from_dask_config

_ATTEMPTS = 5
_NOT_MIXED = (
    "Part of a result was lost with a worker, and its input gave other rows when it was computed again. "
    "The two runs were not mixed. Compute it again, or first write the input to files."
)


class Partitions(Protocol):
    """This says where a result's partitions are."""

    @property
    def fingerprint(self) -> int:
        """Return a number that differs, most likely, for another run whose partitions differ."""

    @property
    def nbytes(self) -> int:
        """Return the size of the rows that this object itself holds."""

    def read(self, partition: int, client: Client) -> Sequence[Any]:
        """Return that partition of each step, or raise `Interrupted` if it is lost."""


class Job(Protocol):
    def run(self, driver: Driver) -> Partitions: ...


class _Original:
    """This keeps a job and its lease alive for as long as a graph on the client has it. It is not pickled."""

    def __init__(self, job: Job | None = None, lease: Lease | None = None) -> None:
        self.job, self.lease = job, lease
        self.futures: Sequence[Future[Any]] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Original, ()


@dataclass(frozen=True)
class Recipe:
    """A recipe is a job that is pickled once, so that the scheduler passes it on unopened."""

    name: str
    pickled: bytes = field(repr=False)
    partitions: int
    keepers: int
    configuration: Mapping[str, Any]
    lease: str | None
    home: Home | None  # Without one, the job runs on the cluster that computes it.
    holders: Mapping[str | None, str]  # the address, by identity, of each other cluster that has a persisted input
    original: Callable[[], _Original | None] | None  # It is weak, since the scheduler may be in this process.

    def __reduce__(self) -> tuple[Any, ...]:
        sent = self.name, self.pickled, self.partitions, self.keepers, self.configuration, self.lease
        return Recipe, (*sent, self.home and self.home.as_it_is_now(), self.holders, None)

    def __dask_tokenize__(self) -> str:
        return self.name

    def __sizeof__(self) -> int:
        return len(self.pickled)

    def job(self) -> Job:
        """Return the job. The pickled one lacks its data, which only a cluster's scheduler has."""
        if (original := self.original and self.original()) and original.job:
            return original.job
        if self.keepers and not self.home and not running_worker():
            raise Error('A merge of large pandas frames cannot run with scheduler="processes". Use a Dask Client.')
        job: Job = pickle.loads(self.pickled)
        return job


@dataclass
class Driver:
    """A job is given this, to run its queries and to keep their result."""

    engine: Engine
    recipe: Recipe
    key: Key | None  # of the task that the readers depend on, if it is on a cluster
    rerun: Key | None  # of this task, if that is another one
    checkpoint: Callable[[], None]
    lease: Lease = field(default_factory=Lease)  # Without a key, this keeps the result.

    def keep(self, keys: Sequence[Key], exchanges: Sequence[Label] = (), fingerprint: int = 0) -> None:
        """Have the scheduler keep these results and exchanges for the readers."""
        if not keys and not exchanges and (self.key is None or self.recipe.partitions == 1) and not self.rerun:
            return
        answer = self.engine.link.ask(
            "joinshuffle_keep_result",
            keys=list(keys),
            exchanges=list(exchanges),
            driver=self.key,
            rerun=self.rerun,
            lease=self.recipe.lease if self.key else self.lease.name_on(self.engine.client),
            partitions=self.recipe.partitions + self.recipe.keepers,
            fingerprint=str(fingerprint),
        )
        if answer == LOST:
            self.checkpoint()
            raise Interrupted("a worker left")
        if answer == DIFFERENT:
            raise Error(_NOT_MIXED)


@dataclass
class _Ticket:
    """This is the driver's value."""

    partitions: Partitions
    driver: Key | None
    recipe: Key | Recipe
    lease: Lease
    home: Home | None  # It is set if the rows are on another cluster than the readers.
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __sizeof__(self) -> int:
        return 1000 + self.partitions.nbytes


def lazy_steps(
    name: str, job: Job, lease: Lease, shapes: Sequence[tuple[Any, Sequence[Any]]], home: Home | None = None
) -> list[Step]:
    """Return a step for each meta and divisions, whose tasks run the job and read that part of its result.

    A `home` comes with the keys of the tables that joinshuffle itself has put there.
    """
    count, original = len(shapes[0][1]) - 1, _Original(job, lease)
    try:
        pickled, data = pickled_without_data(job)
    except (pickle.PicklingError, TypeError, AttributeError) as problem:
        raise Error(f"The DataFrame holds something that cannot be pickled: {problem}") from None
    leased = lease.name_on(current_client()) if count > 1 else None
    original.futures = lent = _taken_from(data, home)
    for future in lent:
        task = LentFuture(future) if home and future.key in home.tables else LentUnderAlias(future)
        data[task.key] = task
    holders = {} if home else {identity_of(future.client): address_of(future.client) for future in lent}
    home = home and replace(home, tables=tuple(future.key for future in lent))
    recipe = Recipe(name, pickled, count, len(data), from_dask_config(), leased, home, holders, weakref.ref(original))
    reader, unread = f"joinshuffle_read-{name}", f"joinshuffle_original-{name}"
    tasks: dict[Key, Any] = {unread: DataNode(unread, original), **data}  # The scheduler drops what no task reads.
    if count == 1 == len(shapes) and not data:
        tasks[reader, 0] = Task((reader, 0), _drive_and_read, DataNode(None, recipe))
    else:
        tasks |= _driver_and_readers(recipe, data, reader, _read if len(shapes) > 1 else _read_one)
    if len(shapes) == 1:
        return [layer_step(reader, *shapes[0], tasks)]
    steps = []
    for number, shape in enumerate(shapes):
        pick = f"joinshuffle_pick-{name}-{number}"
        picks = {(pick, at): Task((pick, at), operator.getitem, TaskRef((reader, at)), number) for at in range(count)}
        steps.append(layer_step(pick, *shape, tasks | picks))
    return steps


def _taken_from(data: dict[Key, Any], home: Home | None) -> list[Future[Any]]:
    """Remove the data that the cluster which computes the graph may not have, and return its futures."""
    if home is None:
        client = None if running_worker() else current_client()
        return [data.pop(key) for key in list(data) if client and is_foreign(data[key], client)]
    futures = [data.pop(key) for key in list(data) if isinstance(data[key], Future)]
    large = [key for key in data if not isinstance(data[key], LentFuture | LentUnderAlias)]
    if large and (client := home.client()):  # These are pandas frames, which the query will look for at home.
        futures += submit_graph(client, {key: data.pop(key) for key in large}, large)
    return futures


def _driver_and_readers(
    recipe: Recipe, data: Mapping[Key, Any], reader: str, read: Callable[..., Any]
) -> dict[Key, Any]:
    stored = DataNode(f"joinshuffle_recipe-{recipe.name}", recipe)
    driver = UnfusedTask(
        f"joinshuffle_driver-{recipe.name}", _drive, TaskRef(stored.key), DataNode(None, [stored.key, None])
    )
    keepers = [
        Task((f"joinshuffle_keep-{recipe.name}", at), _nothing, TaskRef(key), TaskRef(driver.key))
        for at, key in enumerate(data)
    ]
    kept = (
        [Task(f"joinshuffle_kept-{recipe.name}", _nothing, *(TaskRef(task.key) for task in keepers))] if keepers else []
    )
    readers = [
        Task((reader, at), read, TaskRef(driver.key), at, *(TaskRef(task.key) for task in kept))
        for at in range(recipe.partitions)
    ]
    return {task.key: task for task in (stored, driver, *keepers, *kept, *readers)}


def _nothing(*_: object) -> None:
    return None


def _drive(recipe: Recipe, keys: Sequence[Any]) -> _Ticket:
    """Run the recipe. `keys` are the recipe's own, and that of the first driver if this is a rerun."""
    stored, first = keys
    if not running_worker():
        return _driven(recipe)
    return replace(_driven(recipe, first or current_key(), current_key() if first else None), recipe=stored)


def _drive_and_read(recipe: Recipe) -> Any:
    """Do the work of the driver and of its only reader, which saves a small query much of its time."""
    return _read_one(_driven(recipe), 0)


def _driven(recipe: Recipe, key: Key | None = None, rerun: Key | None = None) -> _Ticket:
    worker = running_worker()

    def checkpoint() -> None:
        if worker and is_cancelled(worker, current_key()):
            raise Cancelled

    try:
        if not recipe.home or not (client := recipe.home.client()):
            return _ticket(Driver(shared_engine(), recipe, key, rerun, checkpoint))
        try:
            ticket = _ticket(Driver(shared_engine(client), recipe, None, None, checkpoint))
        except Error:
            recipe.home.check_tables(client)
            raise
        if key:  # The home keeps the rows, but only this cluster can see that two runs would be mixed.
            with contextlib.suppress(Interrupted):
                Driver(shared_engine(), recipe, key, rerun, checkpoint).keep((), (), ticket.partitions.fingerprint)
        return replace(ticket, driver=key, home=recipe.home)
    except Cancelled:
        give_up()


def _ticket(driver: Driver) -> _Ticket:
    for identity, address in driver.recipe.holders.items():
        if identity != identity_of(driver.engine.client):
            raise Error(
                f"An input is persisted on another Dask cluster{address and f', at {address}'}. "
                "Compute the result with the client that persisted it, or pass that input without persisting it."
            )
    with deep_recursion(), current_on_this_thread(driver.engine.client):
        return _Ticket(driver.recipe.job().run(driver), driver.key, driver.recipe, driver.lease, None)


def _read_one(ticket: _Ticket, partition: int, *_: object) -> Any:
    return _read(ticket, partition)[0]


def _read(ticket: _Ticket, partition: int, *_: object) -> Sequence[Any]:
    for _attempt in range(_ATTEMPTS):
        engine = shared_engine(ticket.home.client() if ticket.home else None)
        try:
            return ticket.partitions.read(partition, engine.client)
        except Interrupted as interruption:
            cause = str(interruption)
        ticket = _rerun(ticket)
    raise Error(f"A result was lost {_ATTEMPTS} times before it was read, the last time because {cause}.")


def _rerun(ticket: _Ticket) -> _Ticket:
    """Run the query again. On a cluster, all the readers that have this ticket wait for the same task."""
    if isinstance(ticket.recipe, Recipe):
        again = _driven(ticket.recipe)
    else:
        key = f"joinshuffle_driver-{ticket.name}"
        task = Task(key, _drive, TaskRef(ticket.recipe), DataNode(None, [ticket.recipe, ticket.driver]))
        with outside_thread_pool():
            (future,) = submit_graph(shared_engine().client, {key: task}, [key])
            again = future.result()
    if again.partitions.fingerprint != ticket.partitions.fingerprint:
        raise Error(_NOT_MIXED)
    return again


def settings_for(driver: Driver, own: Mapping[str, Any]) -> dict[str, Any]:
    """Return a query's settings with those of the client's Dask configuration, which ALTER SYSTEM overrides."""
    configured = driver.recipe.configuration
    of_system = driver.engine.link.survey().settings if configured else {}
    return {name: value for name, value in configured.items() if name not in of_system} | dict(own)
