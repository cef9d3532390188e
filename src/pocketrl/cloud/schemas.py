"""The messages as OpenAPI describes them. `device.link.messages` checks them against a fleet."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pocketrl.protocol.messages import MAX_BATCH, MAX_COUNT, MAX_NUMBER, MAX_WAIT

Name = Annotated[str, Field(min_length=1, max_length=200)]
Bound = Annotated[float, Field(ge=-MAX_NUMBER, le=MAX_NUMBER)]
Size = Annotated[int, Field(ge=1, le=2**20)]
Floats = Annotated[str, Field(description="Base64 of little-endian 32-bit floats.")]
# Without `fail_fast`, each wrong item of a long row would cost an error's worth of memory.
Readings = Annotated[list[float], Field(max_length=1024, fail_fast=True)]
Flags = Annotated[list[bool], Field(max_length=1024, fail_fast=True)]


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
    actions: Annotated[list[Name], Field(min_length=2, max_length=1024)]
    learner: Literal["dqn", "q-learning", "sarsa"]
    gamma: Annotated[float, Field(ge=0, le=1)] = 0.99
    hidden: Annotated[list[Size], Field(max_length=30, description="A network's widths.")] = []
    bins: Annotated[dict[Name, Size], Field(description="A table's steps in each range.")] = {}


class Fleet(Description):
    """The fleet's own description, which uploads must follow."""

    id: str
    name: str
    mode: Literal["shared", "federated"]
    pretrained: bool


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
    action: Annotated[list[int], _column("The index of the action.")]
    reward: Annotated[list[float], _column("The reward for the step.")]
    next_state: Annotated[list[Readings], _column("The readings after the step.")]
    ended: Annotated[list[bool], _column("A true ending; a time limit is not one.")]
    count: Annotated[list[int], _column("How often it happened; by default once.")] = []
    next_legal: Annotated[list[Flags], _column("Allowed next; by default all.")] = []
    taught: Annotated[list[bool], _column("Chosen by the app's own rule.")] = []


class Weights(Parcel):
    """A network after local training: each layer's weights and then its biases, end to end."""

    learning: Floats
    acting: Floats
    steps: Annotated[int, Field(ge=1, le=MAX_COUNT, description="Learned since the last upload.")]
    epoch: Annotated[
        int | None, Field(description="Of the fleet's model that it began as; null if of none.")
    ]


class Receipt(BaseModel):
    """The parcel is on disk."""

    number: int
    position: Annotated[int, Field(description="Give it to `/v1/model` to wait for planning.")]
    repeat: Annotated[bool, Field(description="It was stored before, and is not counted again.")]


class Wanted(BaseModel):
    least: Annotated[int, Field(ge=0, description="The least experience that is of use.")] = 0
    position: Annotated[int, Field(ge=0, description="The upload to wait for.")] = 0
    wait: Annotated[float, Field(ge=0, le=MAX_WAIT, description="For at most these seconds.")] = 0


class FleetModel(BaseModel):
    """A table has `cells`, `values` and `tries`; a network has `learning` and `acting`."""

    version: str
    epoch: Annotated[int, Field(description="When it changes, drop what earlier models gave.")]
    experience: Annotated[int, Field(description="The transitions that it has learned from.")]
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
