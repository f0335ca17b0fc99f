"""The benchmark's judgement: what it accepts as the same answer, and as a target met."""

import numpy as np
import pytest

from bench.decoders import divergence
from bench.encoders import Batches
from bench.race import Timing, check_agreement
from bench.report import Target, ratio, verdict
from tools.shell import Failure

ANSWER = np.array([1.0, -10.0], np.float32)


def test_answers_may_differ_by_rounding():
    check_agreement("peer", np.nextafter(ANSWER, np.float32(0)), ANSWER)


@pytest.mark.parametrize("answer", [[1.01, -10.0], [np.nan, -10.0], [[1.0, -10.0]]])
def test_a_wrong_answer_stops_the_race(answer):
    with pytest.raises(Failure, match="peer"):
        check_agreement("peer", np.array(answer, np.float32), ANSWER)


def test_divergence_is_the_mean_over_rows_and_ignores_a_shift():
    exact, approximate = np.log([[0.5, 0.5], [0.1, 0.9]]), np.log([[0.25, 0.75], [0.1, 0.9]])
    assert divergence(exact, approximate + 900) == pytest.approx(np.log(4 / 3) / 4)


def test_the_ratio_is_of_medians_and_its_range_is_over_rounds():
    assert ratio(Timing("", [2, 9, 6]), Timing("", [2, 3, 4])) == "2.00 (1.00 to 3.00)"


@pytest.mark.parametrize(
    ("target", "speedup", "share", "met"),
    [
        (Target(1.15), 1.16, 0.5, True),
        (Target(1.15), 1.14, 0.99, False),
        (Target(1, share=0.9), 1.2, 0.89, False),
        (Target(1, share=0.9), 0.99, 0.95, False),
        (Target(1, share=0.9), 1.0, 0.9, True),
        (Target(1.15, whole_model=True), 1.05, 0.86, True),
        (Target(1.15, whole_model=True), 1.05, 0.84, False),
        (Target(1.15, whole_model=True), 1.10, 0.60, False),
    ],
)
def test_a_target_is_met_by_its_ratio_or_for_a_whole_model_by_85_percent(
    target, speedup, share, met
):
    assert verdict(target, speedup, share).startswith("yes") == met


@pytest.mark.parametrize(("by_length", "slots"), [(True, 10), (False, 13)])
def test_batches_pad_no_more_than_their_order_needs_and_unpad_in_the_given_order(by_length, slots):
    batches = Batches([[1, 2, 3, 4], [5], [6], [7, 8], [9]], 2, by_length)
    feeds = batches.feeds()
    assert sum(feed["input_ids"].size for feed in feeds) == slots
    assert sum(feed["attention_mask"].sum() for feed in feeds) == 9
    assert batches.unpad([feed["input_ids"] for feed in feeds]).tolist() == list(range(1, 10))
