"""The join operator: build one side, then stream the other past it."""

from collections.abc import Iterable, Iterator, Sequence

from joinshuffle.columns.batch import Batch, concat, null_batch
from joinshuffle.execution.operators.matchers import HashMatcher, LoopMatcher
from joinshuffle.execution.operators.matching import JoinSpec, Matcher, Prober
from joinshuffle.plan.expressions import Column, columns_of


def build_matcher(spec: JoinSpec, columns: Sequence[Column], batches: Sequence[Batch]) -> Matcher:
    build = concat(batches) if batches else null_batch(columns, 0)
    wanted = columns_of(spec.residual).union(spec.build_output)
    kept = [column for column in columns if column in wanted]
    return HashMatcher(build, spec.keys, kept) if spec.keys else LoopMatcher(build.select(kept))


def probe_all(spec: JoinSpec, matcher: Matcher, probe: Iterable[Batch]) -> Iterator[Batch]:
    prober = Prober(spec, matcher)
    for batch in probe:
        yield from prober.probe(batch)
    yield from prober.finish()
