"""The selection without any env: weights are a number, and a function says what they score."""

from types import SimpleNamespace

import numpy as np

from apex_mesh.common.base.tables import parse_assignments
from apex_mesh.common.protocol.messages import Episode, Weights
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.runs.validation import parse_config
from apex_mesh.learner.evaluation.budget import Plan
from apex_mesh.learner.evaluation.selection import Selection

LIMIT = 1000


def weights(updates):
    return Weights(plan="p", version="v", updates=updates, state_dict={"w": np.array(updates)})


def episodes(*totals, steps=10, **rest):
    return [Episode(seed=n, total=total, steps=steps, **rest) for n, total in enumerate(totals)]


class Simulated:
    """`draw(updates, seeds)` gives totals or episodes. The controller's `updates` are None."""

    def __init__(self, draw, *settings, loss=0.0, baseline=False):
        self.config, self.draw = parse_config(parse_assignments(settings)), draw
        self.plan, self.requests = Plan(self.config.evaluation.episodes, LIMIT), []
        budget = SimpleNamespace(
            limit=LIMIT, copies=20, fewest_episodes=5, seconds_for=lambda players: players
        )
        budget.enlarged = lambda plan, episodes, seconds, _: plan._replace(
            episodes=max(plan.episodes, episodes * (seconds > 0))
        )
        budget.uncut = lambda plan: plan
        budget.within = lambda seconds, players, episodes=0: (
            self.plan._replace(episodes=episodes or self.plan.episodes)
            if seconds >= players
            else None
        )
        counters, self.training = Counters(largest_loss=loss), []
        self.selection = Selection(self.config, counters, budget, None, baseline, self.training)

    def compare(self, updates):
        return self.play(self.selection.compare(lambda: weights(updates), self.plan))

    def conclude(self, updates, spare=0, seconds=100, overtime=0):
        evaluation = self.selection.conclude(weights(updates), lambda: seconds, spare, overtime)
        return self.play(evaluation)

    def play(self, evaluation):
        played = None
        try:
            while True:
                self.requests.append(request := evaluation.send(played))
                drawn = self.draw(request.weights and request.weights.updates, request.seeds)
                played = list(map(_episode, request.seeds, drawn))
        except StopIteration:
            return self.selection.result


def _episode(seed, drawn):
    own = drawn if isinstance(drawn, dict) else {"total": drawn}
    fields = {"steps": 10, "ending": "whole", "reproduced": False, "success": None} | own
    return SimpleNamespace(seed=seed, **{"info_totals": {}, "declined": 0} | fields)
