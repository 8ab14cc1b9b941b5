import pytest

from tests.faults.run import fault_run

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize(("feedback", "seed"), [("ratings", 1), ("implicit", 2)])
def test_nothing_is_lost_or_doubled_under_every_kind_of_fault(tmp_path, feedback, seed):
    summary = fault_run(tmp_path, setup="standalone", feedback=feedback, events=30_000, faults=7, seed=seed)
    assert len(summary["faults"]) == 7
    assert summary["lookups"] > 0


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("setup", ["cluster", "sentinel"])
def test_nothing_is_lost_or_doubled_across_a_failover_that_loses_writes(
    tmp_path, kafka_servers, setup, feedback
):
    summary = fault_run(
        tmp_path,
        setup=setup,
        feedback=feedback,
        events=30_000,
        faults=5,
        seed=len(feedback),
        kafka_servers=kafka_servers,
    )
    assert summary["faults"]["fail_over"] == 1
