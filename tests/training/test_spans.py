from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from mpi_ps.training.options import Evaluation, TrainerOptions
from mpi_ps.training.spans import Spans

PERIODS = st.integers(1, 40)


@settings(derandomize=True, deadline=None)
@given(total=st.integers(1, 300), stride=st.integers(1, 8), log_every=PERIODS, validate=PERIODS, save=PERIODS)
def test_spans_cover_the_run_and_an_evaluation_is_due_only_at_a_spans_end(total, stride, log_every, validate, save):
    engine = SimpleNamespace(total_steps=total, least_span=1, stride=stride)
    run = SimpleNamespace(stop_at_step=None, log_every=log_every)
    config = SimpleNamespace(run=run, checkpoint=SimpleNamespace(every=save))
    options = TrainerOptions({}, "samples", 1, evaluations={"valid": Evaluation(validate, dict)})
    spans = Spans(engine, options, config)
    trained = []
    while len(trained) < total:
        span = spans.starting_at(len(trained))
        *earlier, last = spans.cut_at_records(span)
        for steps in [*earlier, last]:
            assert steps.stop % stride == 0 or steps.stop == total
            trained += steps
        assert not any(spans.is_due(steps, validate) or spans.is_due(steps, save) for steps in earlier)
        assert spans.ends_with_record(last) or not spans.is_due(span, validate)
        spans.adapt(span, seconds=1e-6)
    assert trained == list(range(total))
