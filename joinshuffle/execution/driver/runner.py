"""Bring a stage to its end, whatever happens to the workers, by running whichever tasks it still lacks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from distributed import Client, Future

from joinshuffle.cluster.dask_internals.membership import SILENT
from joinshuffle.cluster.depots import Label
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.errors import Error
from joinshuffle.execution.driver.roster import Roster
from joinshuffle.execution.driver.stages import Stage, tasks_to_run, with_inputs
from joinshuffle.execution.driver.submissions import Running, Submissions
from joinshuffle.sources.files.file_copies import check_copies

_FRUITLESS_RECOVERIES = 10


class Runner:
    def __init__(self, client: Client, roster: Roster, query_id: str) -> None:
        self._roster, self._link, self._query_id = roster, roster.link, query_id
        self.submissions = Submissions(client, roster)
        self._labels: set[Label] = set()  # of the exchanges that workers may have
        self._unread: list[Stage] = []  # Later stages will read these.
        self._in_use: set[Label] = set()
        self._fruitless = self._losses_before = 0
        self._needs_census = self._lacks_copies = False
        self.first_finishes = 0

    def complete(self, targets: Sequence[Stage], watch: Callable[[], None], here: bool = False) -> None:
        """Run tasks until all the stages' rows can be read. `watch` is called whenever some may have finished."""
        stages, self._losses_before = with_inputs(targets), self._roster.losses
        self._labels.update(_labels_of(stages))
        self._in_use.update(_labels_of(stage for stage in stages if not stage.is_complete))
        try:
            while True:
                self._recover(stages)
                if not (wanted := tasks_to_run(stages, targets)):
                    return
                if not all(stage.can_run_again for stage in wanted):
                    raise Interrupted("a worker left with rows that cannot be made again by themselves")
                self._in_use.update(_labels_of(one for stage in wanted for one in (stage, *stage.inputs)))
                self.submissions.end(
                    one for one in self.submissions.running.values() if one.task not in wanted.get(one.stage, ())
                )
                if self._roster.survey.usable:
                    self.submissions.launch(wanted, here)
                self.submissions.wait()
                self._take_outcomes(stages)
                watch()
                self.look_at_workers()
        except BaseException:
            self.submissions.cancel(self.submissions.running.values())
            raise

    def _take_outcomes(self, stages: Sequence[Stage]) -> None:
        order = {stage: position for position, stage in enumerate(stages)}
        ended = [running for running in self.submissions.running.values() if running.outcome]
        cause = fatal = None
        for running in sorted(ended, key=lambda running: order[running.stage]):
            assert running.outcome
            if isinstance(failure := running.outcome.failure, Interrupted):
                cause = failure
            elif failure:
                fatal = fatal or failure
                continue  # The tasks that ended with it still count in the figures.
            elif any(stage is other for other, _ in self.submissions.running for stage in running.stage.inputs):
                continue  # It was submitted along with its inputs, whose outcomes must be taken first.
            elif running.stage.is_current(running.outcome):
                self._accept(running)
            self.submissions.end([running])
        if fatal:
            raise type(fatal)(*fatal.args)
        if cause:
            self._needs_census, self._fruitless = True, self._fruitless + 1
            if self._fruitless > _FRUITLESS_RECOVERIES + len(self.submissions.running):
                raise Error(f"The query made no progress in {self._fruitless} attempts, the last because {cause}.")

    def _accept(self, running: Running) -> None:
        stage, outcome = running.stage, running.outcome
        assert outcome
        check_copies(copy for task in outcome.metrics for copy in task.file_copies)
        if running.task not in stage.has_finished:
            self._fruitless, self.first_finishes = 0, self.first_finishes + 1
        stage.accept(running.task, outcome)
        if stage.label:
            self._lacks_copies |= any(receipt.holder and not receipt.is_copied for receipt in outcome.values)

    def look_at_workers(self, now: bool = False) -> None:
        if not (now or self._roster.is_due()):
            return
        running = self.submissions.running.values()
        before, after = self._roster.refresh([one.key for one in running]), self._roster.survey
        # A worker that answers again has its rows still.
        self._needs_census |= not set(before.in_state(SILENT)) <= set(after.in_state(SILENT))
        if before.answering - after.answering:
            self._needs_census = self._lacks_copies = True
            self.submissions.stop_gathering()
        if self._lacks_copies and self._roster.wants_copies and len(self._roster.survey.workers) > 1:
            self._lacks_copies = False
            self._link.tell("joinshuffle_back_up", labels=list(self._in_use))

    def _recover(self, stages: Sequence[Stage]) -> None:
        if self._needs_census:
            self.look_at_workers(now=True)
            sending = [stage for stage in with_inputs([*self._unread, *stages]) if stage.label]
            holders = dict(self._link.ask("joinshuffle_whereabouts", labels=list(_labels_of(sending))))
            for stage in sending:
                stage.relocate(holders)
            self._needs_census = False

    def keep_only(self, unread: Collection[Stage]) -> None:
        """Note which stages later ones will read. What they were computed from is kept, in case they are lost."""
        self._unread, in_use = list(unread), _labels_of(unread)
        kept = _labels_of(with_inputs(unread))
        dropped, read = self._labels - kept, (self._in_use & kept) - in_use
        self._labels, self._in_use = self._labels & kept, in_use
        if dropped or read:
            self._link.tell("joinshuffle_release", dropped=list(dropped), read=list(read))

    def detach(self, stage: Stage) -> list[Future[Any]]:
        """Return the results of a stage that keeps them. They outlive the query, and are never computed again."""
        keys = [self.submissions.kept[stage, task].key for task in range(len(stage.outcomes))]
        has_all = self._link.ask("joinshuffle_cut_lineage", keys=keys)
        self.look_at_workers(now=True)
        if (
            not has_all or self._roster.losses > self._losses_before
        ):  # Dask may have run one again, from rows that were gone.
            raise Interrupted("a worker left with part of a table that was being persisted")
        return [self.submissions.kept.pop((stage, task)) for task in range(len(stage.outcomes))]

    def close(self) -> None:
        self.submissions.close()
        self._link.tell("joinshuffle_release", dropped=list(self._labels), ended=self._query_id)


def _labels_of(stages: Iterable[Stage]) -> set[Label]:
    return {stage.label for stage in stages if stage.label}
