"""The messages as OpenAPI describes them. `protocol.messages` checks them against a fleet."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pocketrl.protocol.messages import MAX_BATCH, MAX_COUNT, MAX_NUMBER, MAX_TURNS, MAX_WAIT

Name = Annotated[str, Field(min_length=1, max_length=200)]
Bound = Annotated[float, Field(ge=-MAX_NUMBER, le=MAX_NUMBER)]
Size = Annotated[int, Field(ge=1, le=2**20)]
Floats = Annotated[str, Field(description="Base64 of little-endian 32-bit floats.")]
# Without `fail_fast`, each wrong item of a long row would cost an error's worth of memory.
Readings = Annotated[list[float], Field(max_length=1024, fail_fast=True)]
Flags = Annotated[list[bool], Field(max_length=1024, fail_fast=True)]
Amounts = Annotated[list[Readings], Field(max_length=2)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{8,64}$")]
Seconds = Annotated[float, Field(ge=0, le=MAX_WAIT, description="For at most these seconds.")]
Position = Annotated[int, Field(ge=0, le=2**62, description="The upload to wait for.")]
Whole = Annotated[int, Field(ge=0, lt=2**31)]


def _column(about: str) -> object:
    return Field(max_length=MAX_BATCH, fail_fast=True, description=about)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)


class Sensor(Strict):
    """One reading: a range, a number of categories, or neither."""

    name: Name
    shape: Annotated[list[Size], Field(max_length=4)] = []
    low: Bound | None = None
    high: Bound | None = None
    categories: Annotated[int, Field(ge=0, le=2**20)] = 0
    start: Annotated[int, Field(ge=-(2**20), le=2**20, description="The first category.")] = 0

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.low is not None and self.high is not None and self.high - self.low < 1e-20:
            raise ValueError("high must be above low")
        return self


class Description(Strict):
    """What a device reads and does, and how it learns."""

    sensors: Annotated[list[Sensor], Field(min_length=1, max_length=1024)]
    actions: Annotated[list[Name], Field(max_length=1024)]
    learner: Literal["model", "dqn", "q-learning", "sarsa"]
    gamma: Annotated[float, Field(ge=0, le=1)] = 0.99
    hidden: Annotated[list[Size], Field(max_length=30, description="A network's widths.")] = []
    bins: Annotated[dict[Name, Size], Field(description="A table's steps in each range.")] = {}
    labels: Annotated[
        dict[Name, Annotated[list[str], Field(fail_fast=True)]],
        Field(description="The names of sensors' categories."),
    ] = {}
    ranges: Annotated[
        list[Annotated[list[Bound], Field(min_length=2, max_length=2)]],
        Field(max_length=1024, description="Each action's low and high, if they are amounts."),
    ] = []
    items: Annotated[bool, Field(description="It picks one item, and has no actions.")] = False
    protocol: Annotated[
        Literal[1, 2],
        Field(description="With 2, it calls `/v1/sync`, and uploads in its own build's order."),
    ] = 1

    @model_validator(mode="after")
    def _has_a_choice(self) -> Self:
        amounts = 0 if self.items else len(self.ranges)
        if len(self.actions) != amounts if self.items or self.ranges else len(self.actions) < 2:
            raise ValueError("it needs two actions, or one for each range, or none with items")
        if any(high <= low for low, high in self.ranges):
            raise ValueError("a range's high must be above its low")
        counts = {sensor.name: sensor.categories for sensor in self.sensors}
        if any(len(names) != counts.get(name) for name, names in self.labels.items()):
            raise ValueError("labels must name each category of a sensor")
        return self


class Fleet(Description):
    """The fleet's first description, which uploads follow unless they name a build."""

    id: str
    name: str
    mode: Literal["shared", "federated"]
    pretrained: bool
    build: Annotated[str, Field(description="Names the description that was sent.")] = ""


class Parcel(Strict):
    stream: Annotated[
        str, Field(pattern=r"^[\w-]{1,64}$", description="Drawn at random when the app starts.")
    ]
    number: Annotated[
        int,
        Field(
            ge=1,
            le=2**53,
            description="Rises within a stream. Repeat a parcel unchanged until it has a receipt.",
        ),
    ]
    backlog: Annotated[int, Field(ge=0, le=2**53, description="Transitions still to come.")] = 0


class Upload(Parcel):
    """Transitions, as one list for each column, oldest first."""

    state: Annotated[list[Readings], _column("Raw readings, in the order of the sensors.")]
    action: Annotated[list[int | Readings], _column("Its index, or a number for each range.")]
    reward: Annotated[list[float], _column("The reward for the step.")]
    next_state: Annotated[list[Readings], _column("The readings after the step.")]
    ended: Annotated[list[bool], _column("A true ending; a time limit is not one.")]
    count: Annotated[list[int], _column("How often it happened; by default once.")] = []
    next_legal: Annotated[list[Flags | Amounts], _column("Allowed next; by default all.")] = []
    taught: Annotated[list[bool], _column("Chosen by the app's own rule.")] = []
    legal: Annotated[list[Flags | Amounts], _column("Allowed before; by default all.")] = []
    probability: Annotated[list[float], _column("With which it was chosen; 0 if unknown.")] = []
    time: Annotated[list[float], _column("Of the decision, in seconds since 1970.")] = []
    waited: Annotated[list[float], _column("Seconds until the default stood in as reward.")] = []
    version: Annotated[list[int], _column("How often the device's own policy had changed.")] = []
    release: Annotated[list[int], _column("The fleet's version that chose, or 0.")] = []
    simulated: Annotated[list[bool], _column("From a rehearsal.")] = []
    cut: Annotated[list[bool], _column("The episode was cut off here.")] = []
    gap: Annotated[list[bool], _column("What followed was not seen.")] = []
    partial: Annotated[list[bool], _column("A stand-in takes some reading's place.")] = []
    build: Annotated[str, Field(max_length=64, description="From the reply to joining.")] = ""


class Weights(Parcel):
    """A network after local training: each layer's weights and then its biases, end to end."""

    learning: Floats = ""
    acting: Floats
    steps: Annotated[int, Field(ge=1, le=MAX_COUNT, description="Learned since the last upload.")]
    basis: Annotated[str, Field(max_length=64, description="Of the `base` that it began as.")] = ""
    epoch: Annotated[int | None, Field(description="Only pocketrl 0.1.0 sends it.")] = None


class Receipt(BaseModel):
    """The parcel is on disk."""

    number: int
    position: Annotated[int, Field(description="Give it to `/v1/model` to wait for planning.")]
    repeat: Annotated[bool, Field(description="It was stored before, and is not counted again.")]
    delivered: Annotated[
        int, Field(description="Send it back as `Pocketrl-Delivered`, to be told of a restore.")
    ]


class Wanted(BaseModel):
    least: Annotated[int, Field(ge=0, description="The least experience that is of use.")] = 0
    epoch: Annotated[int | None, Field(description="If it has changed, `least` is waived.")] = None
    position: Position = 0
    wait: Seconds = 0


class Turn(Strict):
    """About a day of whole episodes under one version."""

    key: Annotated[int, Field(ge=0, le=2**53, description="At random; a repeat is not counted.")]
    version: Annotated[Whole, Field(description="Its number, or 0 for the device's own policy.")]
    reward: Annotated[Bound, Field(description="The sum for each episode, or else each step.")]
    episodic: bool
    clipped: Annotated[bool, Field(description="The reward was beyond `reward_limit`.")] = False
    overruled: Annotated[bool, Field(description="Its experience was against the fleet.")] = False


class Report(Strict):
    turns: Annotated[list[Turn], Field(max_length=MAX_TURNS, fail_fast=True)] = []
    has: Annotated[
        list[Digest], Field(max_length=16, description="Models and recipes not to send again.")
    ] = []
    position: Position = 0
    wait: Seconds = 0


class Version(BaseModel):
    number: int
    experience: Annotated[int, Field(description="The transitions that it has learned from.")]
    version: Annotated[str, Field(description="Its key in `models`.")]
    recipe: Annotated[str, Field(description="Its key in `recipes`.")]


class Base(Version):
    """The average from which a federated device trains."""

    basis: str
    clip: Annotated[
        list[float], Field(description="The most that each array of weights may move, as a norm.")
    ]


class Release(BaseModel):
    """What this device is to run."""

    epoch: Annotated[int, Field(description="When it changes, drop what earlier models gave.")]
    versions: Annotated[list[Version], Field(description="The promoted one, and any candidate.")]
    alternate: Annotated[bool, Field(description="Run them by turns, and not only the last.")]
    at_once: Annotated[bool, Field(description="The fleet has nothing to lose yet.")]
    reward_limit: float
    base: Base | None
    models: Annotated[dict[str, dict[str, str]], Field(description="Arrays, as in `/v1/model`.")]
    recipes: Annotated[
        dict[str, dict[str, object]],
        Field(description="Each has a `description`, and as `origin` any policy file in base64."),
    ]


class FleetModel(BaseModel):
    """A table has `cells`, `values` and `tries`; a network has `learning` and `acting`."""

    version: str
    epoch: Annotated[int, Field(description="When it changes, drop what earlier models gave.")]
    experience: Annotated[int, Field(description="The transitions that it has learned from.")]
    planning: Annotated[bool, Field(description="New uploads will change it at once.")]
    cells: Annotated[str, Field(description="Base64 of little-endian int32 [rows, readings].")] = ""
    values: Annotated[
        str, Field(description="Base64 of little-endian float64 [rows, actions].")
    ] = ""
    tries: Annotated[str, Field(description="Base64 of little-endian int32 [rows, actions].")] = ""
    learning: Floats = ""
    acting: Floats = ""


class Question(Strict):
    state: Readings
    epsilon: Annotated[float, Field(ge=0, le=1)] = 0.1


class Answer(BaseModel):
    action: int


class Problem(BaseModel):
    detail: str
