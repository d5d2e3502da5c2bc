"""`apex-learner` and `apex-actor` against a Redis server that was started apart from them."""

import signal

import pytest
import redis
from chaos import chaos

from apex_mesh.cli.private_redis import find_server, private_redis
from apex_mesh.common.base.options import Address
from apex_mesh.common.base.process import Stop
from apex_mesh.common.protocol import fleet
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.status import Status
from support.commands import free_port, read_metrics, read_summary
from support.parts import wait_until
from support.rig import Rig, take_in


@pytest.fixture
def server(commands):
    port = free_port()

    def start():
        process = commands.start(find_server(), "--port", port, "--bind", "127.0.0.1", "--save", "")
        wait_until(lambda: "Ready to accept" in process.output())
        return process

    start.options = "--redis-host=127.0.0.1", f"--redis-port={port}"
    start.url = f"redis://127.0.0.1:{port}"
    return start


@pytest.mark.parametrize("first", ["actors", pytest.param("learner", marks=pytest.mark.long)])
def test_two_actors_solve_cartpole_and_all_exit(commands, tmp_path, server, first):
    def start_learner():
        limits = "--target-return=475", "--max-seconds=120"
        learner = commands.start("apex-learner", *server.options, "--run-dir=run", *limits)
        wait_until(lambda: (tmp_path / "run/config.toml").exists())
        return [learner]

    def start_actors():
        actors = [commands.start("apex-actor", *server.options) for _ in range(2)]
        wait_until(lambda: all(actor.output() for actor in actors))
        return actors

    server()
    order = (start_learner, start_actors) if first == "learner" else (start_actors, start_learner)
    for process in [*order[0](), *order[1]()]:
        assert process.wait(200) == 0, process.output()
    assert read_summary(tmp_path / "run")["reached_target"]


def test_an_actor_outlasts_its_learner_and_redis(commands, tmp_path, server):
    def wait_for_more_updates():
        def updates():
            return max([0, *(row["updates"] for row in read_metrics(tmp_path / "run"))])

        goal = updates() + 300
        wait_until(lambda: updates() > goal)

    first_redis = server()
    actor = commands.start("apex-actor", *server.options)
    learner = commands.start("apex-learner", *server.options, "--run-dir=run")
    wait_for_more_updates()

    first_redis.kill()
    wait_until(lambda: "Waiting for Redis" in actor.output())
    server()
    wait_until(lambda: "answers again" in actor.output())
    wait_for_more_updates()

    learner.terminate()
    assert learner.wait(60) == 0
    goal = read_summary(tmp_path / "run")["updates"] + 100
    assert actor.poll() is None
    commands.run("apex-learner", *server.options, "--run-dir=run", f"--max-updates={goal}")
    assert actor.wait(60) == 0
    assert actor.output().count("serves run") == 1


def test_a_full_redis_is_drained_and_the_run_goes_on(tmp_path):
    with private_redis() as (_, url):
        rig = Rig(Address(url), tmp_path)
        learner, actor = rig.learner("actor.max_queue=500", env="Picture"), rig.actor()
        for _ in range(50):
            rig.send_one(actor)
        used = rig.broker.call(lambda client: client.info("memory")["used_memory"])
        rig.broker.call(lambda client: client.config_set("maxmemory", used - 10**6))
        with pytest.raises(redis.exceptions.OutOfMemoryError):
            redis.Redis.from_url(url).rpush("anything", "x")
        learner.lease.renew()
        while rig.queue_length():
            take_in(learner) if learner.intake.store.limiter.messages_wanted() else learner.step()
        rig.send_one(actor)
        assert (learner.counters.lost_messages, rig.queue_length()) == (0, 1)


@pytest.mark.long
def test_a_run_reaches_its_target_after_each_role_is_killed():
    result = chaos("CartPole-v1", 400, kills=3, seed=0)
    assert {kill["role"] for kill in result["kills"]} == {"actor", "Redis", "learner"}
    assert result["eval_return"] >= 400
    assert result["rejected_messages"] == 0


@pytest.mark.long
def test_frozen_roles_hold_nothing_up_for_good_and_nothing_piles_up(commands, tmp_path, server):
    server()
    learner = commands.start("apex-learner", *server.options, "--run-dir=run")
    actors = [commands.start("apex-actor", *server.options) for _ in range(2)]
    broker = Broker(Address(server.url), Stop())

    def wait_for_progress(fleet_size):
        def latest():
            return Status.model_validate_json(wait_until(lambda: broker.get("status")))

        goal = wait_until(lambda: (now := latest()).actors == fleet_size and now).updates + 200
        wait_until(lambda: latest().updates > goal and latest().actors == fleet_size)

    wait_for_progress(2)
    for frozen, fleet_size in (actors[0], 1), (learner, None):
        frozen.send_signal(signal.SIGSTOP)
        try:
            if fleet_size:
                wait_for_progress(fleet_size)
                (alone,) = fleet.live_actors(broker)
                assert max(alone.exploration) == 0.9
                assert min(alone.exploration) == pytest.approx(0.9**11)
            else:
                wait_until(lambda: not broker.get("learner"))
                assert broker.queue_length() <= 2 + len(actors)
        finally:
            frozen.send_signal(signal.SIGCONT)
        wait_for_progress(2)
