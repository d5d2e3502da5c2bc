"""A run's state as users see it: in Redis, in summary.json and in each line of metrics.jsonl."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, model_validator

from apex_mesh.common.base.constraints import Constraint

State = Literal["running", "finished", "suspended", "failed"]
ScoreSource = Literal["evaluation", "selection", "training"]
"""Fresh episodes, those that chose the weights and so flatter them, or recent training ones."""
RECENT_EPISODES = 100
"""How many training episodes a status describes."""
KEPT_BASELINE = (
    "No policy has beaten the baseline on whole episodes yet, so the baseline is what load_policy "
    "and `apex eval` play. Train on with a higher limit, or try `--weights final`."
)


def printable(text: str) -> str:
    """Text from an env or from another machine is not to command a terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


Printable = Annotated[str, AfterValidator(printable)]
InfoFigures = dict[Printable, dict[Printable, float]]
Bottleneck = Literal["no-actors", "warm-up", "actors", "learner", "balanced"]


class Compliance(BaseModel):
    """What some episodes say of one constraint."""

    constraint: Printable
    value: float | None
    interval: list[float] | None
    holds: bool

    @property
    def outcome(self) -> str:
        if self.value is None:
            return "has no value yet"
        excess = Constraint.parse(self.constraint).excess
        if excess(self.value) <= 0 or self.holds:
            return "holds" if self.holds else "is met, but not proven"
        return (
            "is broken" if min(map(excess, self.interval or [self.value])) > 0 else "seems broken"
        )

    def __str__(self) -> str:
        interval = f" (95% interval {span(self.interval)})" * bool(self.interval)
        return f"{self.constraint} {self.outcome}" + f", at {figure(self.value)}{interval}" * (
            self.value is not None
        )


class Score(BaseModel):
    """What one player has made of the episodes from `seed` on."""

    seed: int
    episodes: int
    mean_return: float
    interval: list[float] | None
    mean_steps: float
    return_per_step: float
    cut_at: int | None
    """The step at which any that had not ended were cut."""
    failures: int
    declined: int = 0
    """Of all these episodes' steps, those in which the guard fired."""
    success_rate: float | None
    info: InfoFigures
    constraints: list[Compliance] = []

    @property
    def feasible(self) -> bool:
        return all(found.holds for found in self.constraints)

    def __str__(self) -> str:
        text = figure(self.mean_return)
        if self.cut_at:
            text = f"{figure(self.return_per_step)} per step, cut at step {self.cut_at:,}"
        return text + f", {self.failures} of {self.episodes} episodes failed" * bool(self.failures)


class Counters(BaseModel):
    """Totals over the whole run. They are saved in checkpoints."""

    env_steps: int = 0
    episodes: int = 0
    successes: int = 0
    updates: int = 0
    train_seconds: float = 0.0
    rejected_messages: int = 0
    duplicate_messages: int = 0
    lost_messages: int = 0
    stale_messages: int = 0
    rejected_priorities: int = 0
    skipped_updates: int = 0
    env_restarts: int = 0
    nonzero_rewards: int = 0
    reward_unit: float = 1.0
    reward_weights: tuple[float, ...] = ()
    largest_loss: float = 0.0
    reach: float = 1.0
    """How far a correction is trusted to go."""
    trusted_return: float | None = None
    """That of the first training episodes, which stayed near the baseline."""
    target_tests: int = 0
    passed_levels: tuple[str, ...] = ()


class ActorStats(BaseModel):
    """What an actor says of itself."""

    actor: str
    host: Printable
    exploration: list[float]
    """One value per env, such as its epsilon."""
    steps_per_second: float
    waiting: float
    """The share of recent time spent waiting for the learner."""
    mean_return: float | None
    hung: bool = False
    has_idle_cores: bool = False
    idle: bool = False
    """Whether each of its envs hangs, or has stopped for want of an allowance."""
    rejected_weights: int = 0


class ActorStatus(ActorStats):
    """The same, with what the learner knows of that actor."""

    weight_lag: int | None


class Status(Counters):
    """The fields that docs/reference.md lists."""

    format: int = 1
    state: State
    env: str
    agent: str
    device: str
    actors: int
    steps_per_second: float
    updates_per_second: float
    replay_size: int
    replay_bytes: int
    samples_per_insert: float | None
    queue_length: int
    weight_lag: float | None
    train_return: float | None
    eval_return: float | None
    best_return: float | None
    score_source: ScoreSource | None = None
    baseline: bool = False
    """Whether the saved policy is the run's baseline."""
    best_interval: list[float] | None = None
    final_return: float | None = None
    controller_return: float | None = None
    difference: float | None = None
    difference_interval: list[float] | None = None
    cut_at: int | None = None
    failures: int | None = None
    constraints: list[Compliance] = []
    """Of the saved policy."""
    scores: dict[str, Score] = {}
    """Of any of `best`, `eval`, `final` and `controller`, all on the same episodes."""
    train_info: InfoFigures = {}
    eval_info: InfoFigures = {}
    controller_info: InfoFigures = {}
    seconds_left: float | None = None
    train_success: float | None = None
    eval_success: float | None = None
    eval_steps: float | None = None
    levels: list[str] = []
    reached_target: bool
    learner_waiting: float
    batch_waiting: float
    actors_waiting: float
    bottleneck: Bottleneck
    more_copies_help: bool = False
    agent_metrics: dict[str, float]
    fleet: list[ActorStatus] = []

    @model_validator(mode="after")
    def _label_a_score_of_format_1(self) -> Self:
        if self.best_return is not None and self.score_source is None:
            self.score_source = "selection"
        return self

    @property
    def feasible(self) -> bool:
        return all(found.holds for found in self.constraints)

    def figures(self) -> dict[str, float]:
        """Every number that is worth a curve."""
        own = {name: value for name, value in self if type(value) in (int, float)}
        del own["format"]
        for name, score in self.scores.items():
            if self.cut_at:  # a part of an episode does not belong on the curve of whole ones
                own.pop(f"{name}_return", None)
                own[f"{name}_return_per_step"] = score.return_per_step
        if self.levels:
            own["levels_passed"] = len(self.passed_levels)
        for found in self.constraints:
            bound, name = Constraint.parse(found.constraint).bound, f"constraint/{found.constraint}"
            own |= {f"{name}/bound": bound, f"{name}/holds": float(found.holds)}
            own |= {} if found.value is None else {f"{name}/value": found.value}
        for field in "train_info", "eval_info", "controller_info":
            for name, figures in getattr(self, field).items():
                own |= {f"{field}/{name}/{kind}": value for kind, value in figures.items()}
        return own | {f"agent/{name}": value for name, value in self.agent_metrics.items()}

    def score(self) -> str:
        """The saved policy's, with a label unless fresh episodes gave it."""
        labelled = self.score_source in ("selection", "training")
        label = "baseline" if self.baseline else self.score_source if labelled else None
        return self.shown("best") + f" ({label})" * bool(label)

    def merit(self) -> float | None:
        """What ranks it among runs on one env. Where no episode ends, each may have another cut."""
        score = self.scores.get("best") or self.scores.get("eval")
        if score and score.cut_at and not self.episodes:
            return score.return_per_step
        return score.mean_return if score and self.best_return is None else self.best_return

    def shown(self, player: str) -> str:
        return str(self.scores.get(player) or figure(getattr(self, f"{player}_return")))

    def headline(self) -> dict[str, str]:
        """The figures that show progress, formatted for people."""
        figures = {
            "time": f"{self.train_seconds:.1f} s",
            "left": figure(self.seconds_left, ",.0f") + " s" * (self.seconds_left is not None),
            "actors": str(self.actors),
            "steps": f"{self.env_steps:,}",
            "steps/s": f"{self.steps_per_second:,.0f}",
            "updates/s": f"{self.updates_per_second:,.0f}",
            "loss": figure(self.agent_metrics.get("loss"), ".3g"),
            "return": figure(self.train_return),
            "eval": self.shown("eval"),
            "best": self.score(),
            "limit": self.bottleneck,
        }
        if self.controller_return is not None:
            figures["controller"] = self.shown("controller")
        for found in self.constraints:
            figures[found.constraint] = (
                f"{figure(found.value, '.3g')} {'holds' if found.holds else 'NOT met'}"
            )
        if self.env_restarts:
            figures["env restarts"] = f"{self.env_restarts:,}"
        if self.train_success is not None:
            figures["success"] = f"{self.train_success:.0%}"
        return figures | ({"level": self.levels[-1]} if self.levels else {})


def figure(value: float | None, style: str = ",.5g") -> str:
    return "-" if value is None else format(value, style)


def verdict(difference: float, interval: list[float] | None, more_failures: bool) -> str:
    text = f"Policy minus controller, on the same episodes: {figure(difference)}"
    if interval is None:
        return f"{text}."
    outcome = "The controller is better" if interval[1] < 0 else "That shows no difference"
    if interval[0] > 0:
        outcome = "But the simulator fails more often" if more_failures else "The policy is better"
    return f"{text}, 95% interval {span(interval)}. {outcome}."


def span(interval: list[float] | None) -> str:
    return "-" if interval is None else " to ".join(map(figure, interval))
