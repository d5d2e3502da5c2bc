from apex_mesh.common.protocol.status import Counters
from apex_mesh.learner.trust import TrustRegion
from support.rig import run_with_actor


def test_the_reach_grows_until_returns_clearly_fall_and_never_goes_below_its_first():
    trust, reaches = TrustRegion(counters := Counters()), []
    for level, steps in (0, 500), (0, 100), (-1, 400), (5, 500), *[(-9, 500)] * 4:
        counters.env_steps += steps
        trust.add([level - 1, level, level + 1])
        reaches.append(counters.reach)
    assert reaches == [1.5, 1.5, 2, 2.5, 2, 1.5, 1, 1]


def test_a_cautious_reach_grows_only_while_returns_clearly_rise():
    trust, reaches = TrustRegion(counters := Counters(), cautious=True), []
    for level in 0, 1, 5, 5, 9, 5:
        counters.env_steps += 500
        trust.add([level - 1, level, level + 1])
        reaches.append(counters.reach)
    assert reaches == [1, 1, 1.5, 1.5, 2, 1.5]


def test_a_correction_stays_near_its_rule_until_episodes_have_ended(rig):
    settings = (
        "agent.name=sac",
        "run.controller=support.plants:match_outflow",
        "stop.max_updates=400",
    )
    settings += "env.kwargs.length=100000", "optimizer.learning_rate=0.03", "evaluation.max_steps=5"
    learner = rig.learner(*settings, env="support.plants:Tank", opened=False, examined=True)
    learner.agent.policy.head.biases[-1].data[..., 0] = 9  # it leans on the upper end
    learner.agent.optimizer._first_rate.zero_()
    run_with_actor(rig, learner)
    assert learner.agent.policy.widths_used.flatten().tolist()[1] == 1 < learner.agent.reach
