import pickle
import random
from copy import deepcopy

import lz4.frame
import msgpack
import numpy as np
import pytest

from apex_mesh.common.protocol.messages import Experience
from support.parts import collect
from support.rig import take_in


@pytest.fixture
def learner(rig):
    return rig.learner("replay.samples_per_insert=0")


def message(learner, serial=0, **changes):
    content = collect(learner.agent, 1)[0]._asdict()
    header = {"plan": learner.job.spec.id, "actor": "a", "serial": serial, "updates": 0}
    return Experience.model_construct(**header | content | changes)


def poison(group, name, value):
    def change(experience):
        getattr(experience, group)[name].flat[3] = value

    return change


SPOILERS = {
    "nan reward": poison("rows", "reward", np.nan),
    "infinite reward": poison("rows", "reward", np.inf),
    "nan observation": poison("rows", "obs", np.nan),
    "infinite observation": poison("rows", "obs", -np.inf),
    "nan priority": poison("windows", "priority", np.nan),
    "infinite priority": poison("windows", "priority", np.inf),
    "negative priority": poison("windows", "priority", -1),
    "large action": poison("rows", "action", 3),
    "negative action": poison("rows", "action", -1),
    "nan return": lambda m: m.returns.append(np.nan),
    "missing column": lambda m: m.rows.pop("last"),
    "extra column": lambda m: m.rows.update(more=m.rows["last"]),
    "wrong dtype": lambda m: m.rows.update(obs=m.rows["obs"].astype(np.float64)),
    "wrong shape": lambda m: m.rows.update(obs=m.rows["obs"][:, 1:]),
    "no segments": lambda m: m.rows.update({name: a[:0] for name, a in m.rows.items()}),
    "too large": lambda m: m.rows.update(obs=np.zeros(10**6)),
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_a_bad_message_is_refused_whole_and_counted(rig, learner, spoil):
    bad = message(learner)
    spoil(bad)
    rig.broker.push(bad.encode())
    take_in(learner)
    counters = learner.counters
    assert (counters.rejected_messages, counters.env_steps, learner.intake.store.memory.size) == (
        1,
        0,
        0,
    )


def test_good_messages_pass_among_bad_ones_which_are_logged_once(rig, learner, caplog):
    good, foreign = message(learner, windows={}), message(learner, plan="other")
    for blob in b"junk", pickle.dumps(1), good.encode(), foreign.encode():
        rig.broker.push(blob)
    take_in(learner)
    assert learner.counters.rejected_messages == 3
    assert learner.counters.env_steps == (~good.rows["last"][:, :8]).sum()
    assert learner.counters.episodes == len(good.returns) > 0
    assert caplog.text.count("Refused") == 1


def test_repeats_are_dropped_and_gaps_counted(rig, learner):
    for serial in 5, 6, 6, 9:
        rig.broker.push(message(learner, serial, returns=[1.0]).encode())
    take_in(learner)
    counters = learner.counters
    assert (counters.episodes, counters.duplicate_messages, counters.lost_messages) == (3, 1, 2)


def test_it_leaves_messages_in_redis_while_the_learner_is_behind(rig):
    learner = rig.learner()
    for serial in range(20):
        rig.broker.push(message(learner, serial).encode())
    while learner.intake.store.limiter.messages_wanted():
        take_in(learner)
    waiting = rig.queue_length()
    take_in(learner)
    assert rig.queue_length() == waiting > 10


def test_a_continuous_action_out_of_range_is_refused(rig):
    learner = rig.learner("agent.name=dpg", env="Target")
    poison("rows", "action", 1.01)(bad := message(learner))
    rig.broker.push(bad.encode())
    take_in(learner)
    assert learner.counters.rejected_messages == 1


def test_a_small_frame_that_claims_to_be_huge_is_refused(rig, learner, caplog):
    header = lz4.frame.LZ4FrameCompressor().begin(source_size=2**40)
    rig.broker.push(header + message(learner).encode()[len(header) :])
    take_in(learner)
    assert "1,099,511,627,776 bytes" in caplog.text


ODDITIES = [None, True, -1, 2**64 - 1, 1e308, np.nan, "", "x" * 99, b"\xff", [], [[]], {}, [-1]]
ODDITIES += [[2**62, 2**62], [1.5], {"a": {}}, "float64", "bool", msgpack.ExtType(1, b""), [0] * 70]


def mutate(node, rng):
    """Replace or remove one value, anywhere in a tree of maps and lists."""
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if node[key] and isinstance(node[key], dict | list) and rng.random() < 0.8:
        mutate(node[key], rng)
    elif rng.random() < 0.2:
        del node[key]
    else:
        node[key] = deepcopy(rng.choice(ODDITIES))


def test_fuzzed_messages_are_counted_or_harmless(rig, learner):
    rng, packed = random.Random(0), lz4.frame.decompress(message(learner).encode())
    for number in range(3000):
        content = msgpack.unpackb(packed) | {"serial": number}
        mutate(content, rng)
        fuzzed = bytearray(msgpack.packb(content))
        for _ in range(number % 3):
            fuzzed[rng.randrange(len(fuzzed))] = rng.randrange(256)
        rig.broker.push(lz4.frame.compress(fuzzed))
    while rig.queue_length():
        take_in(learner)
    assert 2000 < learner.counters.rejected_messages < 3000
    sample = learner.intake.store.memory.sample(0)
    assert all(np.isfinite(array).all() for array in [sample.weights, *sample.rows.values()])
    assert learner.counters.model_dump_json()
    learner.save()


def test_actors_that_are_long_gone_are_forgotten(rig, learner, monkeypatch):
    monkeypatch.setattr("apex_mesh.replay.drain.MOST_ACTORS", 2)
    for serial, actor in enumerate("abac"):
        rig.broker.push(message(learner, serial, actor=actor).encode())
    take_in(learner)
    assert learner.intake.weight_lags.keys() == {"a", "c"}


def test_a_receipt_does_not_hold_on_to_images(rig):
    learner = rig.learner("replay.samples_per_insert=0", env="Picture")
    rig.broker.push(message(learner).encode())
    learner.intake.drain.step()
    assert learner.intake.drain.receipts[0].stored.rows.keys() == {"last", "terminal", "reward"}
    assert learner.counters.env_steps == 0, "only the training thread counts"
