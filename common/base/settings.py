"""Every setting of a run, with its type, limits and meaning. Agents add their own section."""

import re
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from apex_mesh.common.base.constraints import Constraint
from apex_mesh.common.base.options import MOST_ENVS
from apex_mesh.common.base.tables import merge

GENERAL_PRESETS = "vector", "grid", "pixels"
"""They are for any env with that kind of observation, and not for one task or paper."""
Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]


def _check_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name):
        raise ValueError(f"unknown device {name!r}. Choose auto, cpu, cuda or cuda:N")
    return name


def _check_constraint(text: str) -> str:
    Constraint.parse(text)
    return text


DeviceName = Annotated[str, AfterValidator(_check_device)]


class Section(BaseModel):
    # Not `use_attribute_docstrings`: it would read the source at every start of every process.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class RunSettings(Section):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the first weights and the replay's draws. Actors mix it with their random id."""
    device: DeviceName = "auto"
    """Where the learner trains: `cpu`, `cuda`, `cuda:1`, or `auto` for CUDA when present."""
    preset: str | None = None
    """The preset that other settings override. Unset, it is chosen from the env."""
    init_from: str | None = None
    """A run folder whose best policy gives a new run its first weights."""
    envs: Annotated[int, Field(gt=0, le=MOST_ENVS)] | None = None
    """The most copies of the env under `apex train`, evaluation included. Unset, it is chosen."""
    actors: PositiveInt | None = None
    """Actor processes under `apex train`. Unset, slow envs get one and others up to four."""
    controller: str | None = None
    """`module:name` of your present rule, which is scored, and gives training a head start."""
    demonstrations: str | None = None
    """Steps to learn from as well: a CSV file, or a Minari dataset by its id or its folder."""
    constraints: tuple[Annotated[str, AfterValidator(_check_constraint)], ...] = ()
    """Bounds on numbers in `info` that the policy must meet, such as `"violated.mean<=0.01"`."""

    @property
    def has_a_log(self) -> bool:
        return (self.demonstrations or "").lower().endswith((".csv", ".tsv", ".txt"))


class ActionSettings(Section):
    hold: PositiveInt = 1
    """The steps from one decision to the next, in which the action stays as it is."""
    max_change: PositiveFloat | tuple[PositiveFloat, ...] | None = None
    """The most that an entry of a `Box` moves in a step: one number, or one for each entry."""
    min_dwell: PositiveInt = 1
    """The fewest steps for which a discrete choice lasts."""


class LogSettings(Section):
    observations: tuple[str, ...] = ()
    """A CSV file's column for each number of an observation. Unset, they have the env's names."""
    actions: tuple[str, ...] = ()
    """The same for an action."""
    reward: str | None = None
    """The reward for a row's action: a column, `-column` for a cost, or `module:function`."""
    time: str | None = None
    """The column with dates or numbers. A gap in them ends an episode."""
    episode: str | None = None
    """A column whose value changes with each episode."""
    terminated: str | None = None
    """A column that is true where a row's action ended its episode for good."""


class StopSettings(Section):
    target_return: float | None = None
    """Finish when an evaluation's mean return reaches this, and fresh episodes confirm it."""
    max_seconds: PositiveFloat | None = None
    """Finish after this much training time."""
    max_steps: PositiveInt | None = None
    """Finish after this many env steps."""
    max_episodes: PositiveInt | None = None
    """Finish after this many training episodes."""
    max_updates: PositiveInt | None = None
    """Finish after this many updates."""

    @property
    def counts_steps(self) -> bool:
        return bool(self.max_steps or self.max_episodes)


class WrapperSettings(Section):
    id: str
    kwargs: dict[str, JsonValue] = {}

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_name(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value


class EnvSettings(Section):
    id: str = "CartPole-v1"
    """A Gymnasium id, `module:callable`, `module:id` for an id that it registers, or an FMU."""
    kwargs: dict[str, JsonValue] = {}
    """Arguments for the env, as in `--set env.kwargs.gravity=-5.0`."""
    wrappers: tuple[WrapperSettings, ...] = ()
    """Innermost first, each as `"module:Class"` or `{ id = "module:Class", kwargs = {...} }`."""
    isolate: bool | None = None
    """Give each copy a process of its own. Unset, that is done if it is slow or must be alone."""
    renew: bool = False
    """Make the env anew for each episode. A run sets it if nothing else varies them."""
    normalize_rewards: bool = False
    """Learn from rewards divided by the root mean square of all so far that were not 0."""
    running_statistics: bool = False
    """Leave `NormalizeObservation` and `NormalizeReward` on. It is true in runs from before it."""
    sticky_actions: Share = 0.25
    """Atari: the probability, per frame, of repeating the previous action."""
    noops: NonNegativeInt = 30
    """Atari: the most no-op frames at the start of a game."""
    life_loss: bool = False
    """Atari: value targets end where a life is lost. Games are still played and scored whole."""
    max_frames: PositiveInt = 108_000
    """Atari: an episode is truncated after this many frames."""


class AgentSettings(Section):
    name: str = "apex"
    """The algorithm: a built-in name, or `module:Class`. Unset, the env's actions decide."""


class NetworkSettings(Section):
    frames: PositiveInt = 1
    """Consecutive observations that the network sees at once."""
    custom: str | None = None
    """`module:Class` of your own first layers, in place of the scaling and the convolutions."""
    standardize: bool = True
    """Shift and scale each input to mean 0 and variance 1, or a whole image unless it is uint8."""
    changes: bool = False
    """For vectors: show the newest of the `frames`, and their changes. `rlsvi` ignores it."""
    convolutions: tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...] = ()
    """Channels, kernel size and stride of each convolution. For images only."""
    pad_images: bool = True
    """Pad images so that the strides leave out no edge. It is false in runs from before it."""
    residual_blocks: NonNegativeInt = 0
    """Pairs of 3x3 convolutions with a skip connection, after the first convolution."""
    hidden: tuple[PositiveInt, ...] = (128, 128)
    """Widths of the dense layers that all outputs share."""
    layer_norm: bool = True
    """Normalise each shared dense layer."""
    streams: tuple[PositiveInt, ...] = ()
    """Layer widths of the dueling head's value and advantage streams."""


OptimizerName = Literal["adam", "adamw", "rmsprop", "sgd"]


class OptimizerSettings(Section):
    name: OptimizerName = "adam"
    """The optimiser. `rmsprop` is the centred kind."""
    learning_rate: PositiveFloat = 1e-3
    """The step size before the first milestone."""
    warmup: NonNegativeInt = 0
    """The policy's learning rate rises from 0 over this many of its steps, as their cube."""
    milestones: tuple[PositiveInt, ...] = ()
    """Update counts at which the learning rate is multiplied by `milestone_factor`."""
    milestone_factor: PositiveFloat = 0.5
    """What each milestone multiplies the learning rate by."""
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    """Decay of the mean gradient (Adam, SGD's momentum) and of its square (Adam, RMSprop)."""
    eps: PositiveFloat = 1e-8
    """Added to the denominator in Adam and RMSprop."""
    weight_decay: NonNegativeFloat = 0.0
    """Pulls weights towards zero."""
    max_grad_norm: PositiveFloat = 40.0
    """Gradients are clipped to this norm."""


class ReplaySettings(Section):
    capacity: PositiveInt = 200_000
    """The replay buffer's size in env steps. The oldest are overwritten first."""
    warmup: PositiveInt = 1000
    """Env steps to collect before the first update."""
    batch_size: PositiveInt = 256
    """Samples in one update."""
    samples_per_insert: NonNegativeFloat = 8.0
    """The replay ratio: samples trained on per env step. 0 turns the rate limiter off."""
    max_samples_per_insert: NonNegativeFloat = 0.0
    """An idle learner raises the ratio up to this. Setting only the ratio makes both bounds 0."""
    min_samples_per_insert: NonNegativeFloat = 0.0
    """Unless steps or episodes are limited, the ratio falls to this before actors wait."""
    alpha: Share = 0.6
    """The exponent on priorities. 0 samples uniformly."""
    priority_offset: PositiveFloat = 1e-5
    """Added to every priority, so that each step can be drawn."""
    beta: Share = 0.4
    """The exponent on importance weights at the start."""
    beta_updates: NonNegativeInt = 1_000_000
    """Updates over which `beta` rises to 1. 0 keeps it fixed."""
    recency: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Step number t of the run is drawn `t ^ recency` times as often. 0 favours no age."""
    compress: bool = True
    """Hold images losslessly compressed."""
    save: bool = True
    """Keep a snapshot in the run folder. Without one, a resumed run repeats its warm-up."""
    keep_after_edit: bool = False
    """On this resume, go on learning from the saved replay although the env's code has changed."""
    stored_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of segments that are stored. Only they count for the warm-up and the ratio."""
    best_share: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of each batch that is drawn from the steps with the highest rewards."""
    demonstration_share: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The share of each batch from the controller's and the dataset's episodes. 0 uses none."""

    @model_validator(mode="after")
    def _warmup_fits(self) -> Self:
        if self.warmup > self.capacity:
            raise ValueError(f"warmup ({self.warmup}) must not exceed capacity ({self.capacity})")
        return self


class ActorSettings(Section):
    envs: Annotated[int, Field(gt=0, le=MOST_ENVS)] = 8
    """Envs in each actor. They share one forward pass."""
    segment: PositiveInt = 16
    """Steps, or sequences for a recurrent agent, that each env collects before they are sent."""
    max_queue: PositiveInt = 4
    """Actors pause while this many messages wait in Redis."""
    weights_every: PositiveInt = 1
    """The fewest steps of an actor's envs between two downloads of the weights."""
    hung_seconds: PositiveFloat | None = None
    """A copy whose step or reset takes longer is replaced. Unset, earlier steps set the limit."""
    device: DeviceName = "cpu"
    """Where actors run the network. `auto` takes a GPU on the machines that have one."""


class LearnerSettings(Section):
    publish_every: PositiveInt = 10
    """The fewest updates between two publications of the weights."""
    max_lag: NonNegativeInt = 16
    """`a3c` and `ppo` drop what is more updates old than this. `ppo` allows at least 8 rounds."""
    threads: NonNegativeInt = 1
    """CPU threads for torch. 0 leaves the choice to torch."""
    prefetch: Annotated[int, Field(ge=0, le=12)] | None = None
    """Threads that build batches ahead of the updates. Unset, it is chosen from the device."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The hidden layers' precision. `auto` is `bfloat16` where faster and harmless."""
    cuda_graph: bool = True
    """On a GPU, record an update's kernels once and replay them."""
    compile: bool = True
    """On a CPU with `g++`, compile the updates of `apex`, `sac`, `ppo` and `offpolicy-ac`."""
    checkpoint_seconds: PositiveFloat = 60.0
    """The longest time between checkpoints. After each start they are more frequent."""
    checkpoints_kept: PositiveInt = 3
    """How many checkpoints stay on disk, besides the best policy."""
    tensorboard: bool = False
    """Also write the metrics as TensorBoard files, in the run folder."""
    track: Literal["mlflow", "wandb"] | None = None
    """Also send the settings, the metrics and the policies to this experiment tracker."""


class EvaluationSettings(Section):
    episodes: PositiveInt = 20
    """Greedy episodes in one evaluation."""
    envs: PositiveInt = 20
    """Episodes that an actor plays at once. With `env.isolate`, at most half of its envs do."""
    max_steps: PositiveInt | None = None
    """The length at which to score an episode that never ends. Unset, episodes count whole."""
    every: PositiveInt = 100
    """The fewest updates between two evaluations."""
    average: NonNegativeInt = 50
    """Score and save a moving average of the weights over this many updates. 0 takes the newest."""
    average_share: Decay = 0.0
    """The average spans this share of the run's updates, where that is more than `average`."""
    share: Annotated[float, Field(gt=0, le=1)] = 0.2
    """Evaluation's usual share of the actors' time."""
    seed: Annotated[int, Field(ge=0, lt=2**30)] | None = None
    """Compare weights on the same episodes each time, from this seed. Unset, they are fresh."""
    kwargs: dict[str, JsonValue] = {}
    """Arguments that override `env.kwargs` in evaluations and `apex eval`, for held-out cases."""


class CurriculumSettings(Section):
    enabled: bool = True
    """Work through the env's levels, if it has any. Evaluation always plays the full task."""
    success: Share = 0.9
    """The success rate that passes a level, in the half of the envs that explore least."""
    episodes: PositiveInt = 200
    """How many of a level's latest episodes that share is taken over."""
    review: Share = 0.2
    """The share of episodes drawn among all unlocked levels, and not only the newest."""


AgentSettingsT = TypeVar("AgentSettingsT", bound=AgentSettings)


class Config(Section, Generic[AgentSettingsT]):
    run: RunSettings = RunSettings()
    stop: StopSettings = StopSettings()
    env: EnvSettings = EnvSettings()
    actions: ActionSettings = ActionSettings()
    logs: LogSettings = LogSettings()
    agent: AgentSettingsT
    network: NetworkSettings = NetworkSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    replay: ReplaySettings = ReplaySettings()
    actor: ActorSettings = ActorSettings()
    learner: LearnerSettings = LearnerSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    curriculum: CurriculumSettings = CurriculumSettings()

    @property
    def evaluation_env(self) -> EnvSettings:
        kwargs = merge(self.env.kwargs, self.evaluation.kwargs)
        return self.env.model_copy(update={"kwargs": kwargs})

    @property
    def ratio_range(self) -> tuple[float, float]:
        """Steps that are counted are dear. Otherwise time is, and actors should not wait."""
        replay, usual = self.replay, self.replay.samples_per_insert
        least = 0 if self.stop.counts_steps else replay.min_samples_per_insert
        return min(usual, least or usual), max(usual, replay.max_samples_per_insert)

    def to_tables(self) -> dict[str, Any]:
        """The settings as plain data, in the shape of a TOML file."""
        return self.model_dump(mode="json", exclude_none=True)
