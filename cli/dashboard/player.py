"""Plays the newest weights in an env of the dashboard's own, so no actor is slowed by rendering."""

from collections.abc import Collection
from itertools import chain, count, islice
from math import inf

from apex_mesh.common.base.modules import import_modules
from apex_mesh.common.base.process import Timer
from apex_mesh.common.episodes.drawn import Drawn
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
        import_modules(imports)
        self._agent = agent = build_agent(spec, trusted_config(spec, imports))
        self.env_id, drawn = agent.config.env.id, Drawn(agent)
        self._env, self.close = drawn.env, drawn.close
        self._steps = chain.from_iterable(drawn.steps(seed, inf) for seed in count())
        self._stride = max(1, round(self._env.metadata.get("render_fps", 0) / FRAMES_PER_SECOND))
        self._downloads = Timer(WEIGHTS_SECONDS, due_now=True)

    def next_frame(self) -> Array:
        """Play on at the env's own speed."""
        if self._downloads.due() and (blob := self._broker.get("params")):
            load_published(self._agent, Weights, blob, self._spec)
        list(islice(self._steps, self._stride))
        return self._env.render()  # type: ignore[no-any-return]
