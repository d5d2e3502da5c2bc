"""Plays the newest weights in an env of the dashboard's own, so no actor is slowed by rendering."""

from collections.abc import Collection

from apex_mesh.common.base.modules import import_module
from apex_mesh.common.base.process import Timer
from apex_mesh.common.envs.make import make_drawing_env
from apex_mesh.common.policy import Policy
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import RunSpec, Weights
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.runs.spec import build_agent, load_published, trusted_config

FRAMES_PER_SECOND = 4
WEIGHTS_SECONDS = 5.0


class Player:
    """Owns an env that renders, and an agent. The dashboard's frame thread calls it."""

    def __init__(self, broker: Broker, spec: RunSpec, imports: Collection[str]) -> None:
        self._broker, self._spec = broker, spec
        for module in imports:
            import_module(module)
        self._agent = agent = build_agent(spec, trusted_config(spec, imports))
        self._policy, self.env_id = Policy(agent), agent.config.env.id
        self._env = make_drawing_env(agent.config.env, lambda: Policy(agent))
        self._steps = max(1, round(self._env.metadata.get("render_fps", 0) / FRAMES_PER_SECOND))
        self._downloads = Timer(WEIGHTS_SECONDS, due_now=True)
        self._over = True

    def next_frame(self) -> Array:
        """Play on at the env's own speed, or up to the end of the episode."""
        if self._downloads.due() and (blob := self._broker.get("params")):
            load_published(self._agent, Weights, blob, self._spec)
        if self._over:
            (self._observation, self._info), self._reward = self._env.reset(), 0.0
            self._policy.reset()
        for _ in range(self._steps):
            action = self._policy.act(self._observation, self._info, self._reward)
            self._observation, reward, terminal, timeout, self._info = self._env.step(action)
            self._reward, self._over = float(reward), terminal or timeout
            if self._over:
                break
        return self._env.render()  # type: ignore[return-value]

    def close(self) -> None:
        self._env.close()
