"""Find or start a Dask cluster, and see what it has."""

import atexit
import contextlib
import time
import uuid
from collections.abc import Callable
from typing import Any

from dask.task_spec import Task
from distributed import Client, get_client

from joinshuffle.cluster.dask_internals.graph_submission import submit_graph
from joinshuffle.cluster.dask_internals.membership import SILENT
from joinshuffle.cluster.dask_internals.scheduler_calls import (
    answer_of,
    call_from_client,
    check_synchronous,
    new_client,
    tell,
)
from joinshuffle.cluster.dask_internals.task_pickling import pickled
from joinshuffle.cluster.embedded import embedded_cluster, is_on_embedded_cluster
from joinshuffle.cluster.installation import check_scheduler, check_workers
from joinshuffle.cluster.scheduler_plugin import JoinshufflePlugin
from joinshuffle.cluster.survey import Patience, Survey
from joinshuffle.errors import Error


def current_client() -> Client | None:
    try:
        return get_client()
    except ValueError:
        return None


def open_client(cluster: Any, started: contextlib.ExitStack) -> Client:
    """Return a client of the cluster. Whatever this starts is closed with `started`."""
    check_synchronous(cluster)
    if isinstance(cluster, Client):
        return cluster
    if cluster is None:
        # `to_dask` makes a session's client the current one, and that client closes with its session.
        if (current := current_client()) and not is_on_embedded_cluster(current):
            return current
        cluster = embedded_cluster(started)
    try:
        client: Client = started.enter_context(new_client(cluster))
    except (OSError, TypeError, ValueError) as problem:
        raise Error(f"Cannot connect to the Dask cluster {cluster!r}: {problem}") from None
    # At exit Dask would stop the workers first, and log the loss of every table that the client still holds.
    atexit.register(client.close)
    started.callback(atexit.unregister, client.close)
    return client


class ClusterLink:
    """The client's end of `scheduler_plugin`."""

    def __init__(self, client: Client, open_depot: Callable[..., None]) -> None:
        self._client = client
        self._fit_workers: set[str] = set()  # by identity
        self._first_deaths: int | None = None
        self.has_lost_a_worker = False  # since this link's first survey
        check_scheduler(client)
        answer_of(client, lambda: client.register_plugin(JoinshufflePlugin(pickled(open_depot))))

    def survey(self, query_id: str | None = None) -> Survey:
        survey = Survey(**self.ask("joinshuffle_survey", query=query_id, owner=self._client.id))
        self._first_deaths = survey.deaths if self._first_deaths is None else self._first_deaths
        self.has_lost_a_worker |= survey.deaths > self._first_deaths or bool(survey.in_state(SILENT))
        return survey

    def survey_with_workers(
        self, query_id: str | None = None, waiting: Callable[[str], None] = lambda trouble: None
    ) -> Survey:
        """Return a survey that has a usable worker. Until there is one, `waiting` is told why not, now and then."""
        patience, demand = Patience(had_workers=bool(self._fit_workers)), list[object]()
        while not (survey := self.survey(query_id)).usable:
            patience.check(survey)
            waiting(survey.trouble)
            # An adaptive cluster starts a worker only for a task.
            key = f"joinshuffle_needs_a_worker-{uuid.uuid4().hex}"
            demand = demand or [submit_graph(self._client, {key: Task(key, bool)}, [key])]
            time.sleep(0.1)
        self.check_new_workers(survey)
        return survey

    def check_new_workers(self, survey: Survey) -> None:
        if new := [
            address for address in survey.usable if survey.workers[address]["identity"] not in self._fit_workers
        ]:
            self._fit_workers.update(survey.workers[fit]["identity"] for fit in check_workers(self._client, new))

    def tell(self, handler: str, **arguments: Any) -> None:
        """Call one of the plugin's handlers, and do not wait for it."""
        tell(self._client, handler, **arguments)

    def dashboard_prefix(self) -> str | None:
        """Return what comes before the path of each dashboard page, or None if there is no dashboard."""
        prefix: str | None = self.ask("joinshuffle_dashboard_prefix")
        return prefix

    def alter_system(self, changes: dict[str, Any]) -> None:
        self.ask("joinshuffle_alter", changes=changes)

    def ask(self, handler: str, **arguments: Any) -> Any:
        """Call one of the plugin's handlers."""
        return call_from_client(self._client, handler, **arguments)
