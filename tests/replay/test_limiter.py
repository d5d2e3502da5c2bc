import random

import pytest

from apex_mesh.replay.limiter import RateLimiter


@pytest.mark.parametrize("seed", range(200))
def test_any_settings_make_progress_and_hold_the_ratio(seed):
    rng = random.Random(seed)
    ratio, eagerness = 10 ** rng.uniform(-2, 2.5), rng.choice([0.05, 0.5, 0.95])
    batch, message, warmup = (round(10 ** rng.uniform(0, 3)) for _ in range(3))
    limiter = RateLimiter(ratio=ratio, warmup=warmup, batch=batch, message=message)
    for _ in range(2000):
        wanted, can_sample = limiter.messages_wanted(), limiter.can_sample()
        assert wanted or can_sample, "deadlock"
        if can_sample and (not wanted or rng.random() < eagerness):
            assert limiter.inserted >= warmup
            limiter.spend_batch()
        else:  # last rows make a message count for less than its size
            limiter.inserted += sum(rng.randint(message // 2, message) for _ in range(wanted))
        if limiter.warm:
            owed = (limiter.inserted - warmup) * ratio - limiter.sampled
            assert 0 <= owed + 1e-6 <= batch + 2 * message * ratio + 1e-3


def test_the_warm_up_earns_no_burst_of_updates():
    limiter = RateLimiter(ratio=2, warmup=1000, batch=10, message=5)
    limiter.inserted = 1005
    assert limiter.can_sample()
    limiter.spend_batch()
    assert (limiter.can_sample(), limiter.achieved) == (False, 2)


def test_switched_off_it_keeps_only_the_warm_up():
    limiter = RateLimiter(ratio=0, warmup=10, batch=10, message=5)
    assert not limiter.can_sample()
    for limiter.inserted, limiter.sampled in (10, 10**9), (10**9, 0):
        assert limiter.can_sample()
        assert limiter.messages_wanted()


def pace(limiter, updates_per_message):
    """The ratio that a learner of that speed reaches, and whether an actor ever had to wait."""
    waited = False
    for _ in range(1000):
        if limiter.messages_wanted():
            limiter.inserted += 10
        else:
            waited = True
        for _ in range(updates_per_message):
            if limiter.can_sample():
                limiter.spend_batch()
    return limiter.achieved, waited


@pytest.mark.parametrize(
    ("speed", "ratio", "waits"), [(1, 4, True), (7, 14, False), (99, 32, False)]
)
def test_spare_time_raises_the_ratio_up_to_the_cap_and_never_holds_up_an_actor(speed, ratio, waits):
    limiter = RateLimiter(ratio=4, most_ratio=32, warmup=10, batch=20, message=10)
    assert pace(limiter, speed) == (pytest.approx(ratio, rel=0.01), waits)


def test_spare_samples_do_not_pile_up():
    limiter = RateLimiter(ratio=4, most_ratio=32, warmup=10, batch=20, message=10)
    pace(limiter, 3)
    before = limiter.sampled
    while limiter.can_sample():
        limiter.spend_batch()
    assert limiter.sampled - before <= 5 * 10 * 32
