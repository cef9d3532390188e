"""The messages of `client.h`, as the server reads and writes them."""

import json
import struct
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pocketrl.base.errors import PocketError, malformed, refuse_newer
from pocketrl.export.c.flat import FORMAT_VERSION, SEAL, Shape, sealed
from pocketrl.policy import Interface, Policy

UPLOAD_MAGIC, REPLY_MAGIC = b"PKUP", b"PKRE"
UPLOAD, REPLY = struct.Struct("<9I40s"), struct.Struct("<2I2Q2If40s")
REWARDED, DEFAULTED, ENDED, CUT, GAP = (1 << k for k in range(5))
LAST = ENDED | CUT  # a record with either is no decision, but an episode's last observation
OK, NO_ROOM = 0, 6  # of the runtime's statuses
MAX_DESCRIPTION, MAX_READINGS, MAX_ID = 2**20, 1024, 2**52
LARGEST_BOUND = 1e12


def can_join(interface: Interface) -> bool:
    """Whether a header gets a client: a vector of readings, for one choice or for ranges."""
    inputs, actions = interface.inputs, interface.actions
    has_ranges = actions.kind == "continuous" and actions.numpy_dtype.kind == "f"
    has_ranges = has_ranges and np.abs([actions.low, actions.high]).max() <= LARGEST_BOUND
    is_plain = inputs.kind == "vector" and not (inputs.origin or inputs.has_images)
    is_plain = is_plain and not any(field.ranges or field.words for field in inputs.fields)
    has_room = max(inputs.shape[-1], actions.outputs) <= MAX_READINGS
    return is_plain and has_room and (actions.kind == "discrete" or has_ranges)


class Description(NamedTuple):
    """What a device was built with. It goes with each upload, so that none depends on another."""

    interface: Interface
    labels: dict[str, list[str]]
    frameskip: int
    steps: int  # that its policy was trained on
    learner: str  # which did that
    gamma: float | None


def write_description(policy: Policy) -> bytes:
    facts = {
        "interface": policy.interface.to_dict(),
        "labels": policy.training.get("labels") or {},
        "frameskip": policy.frameskip,
        "steps": policy.training.get("steps") or 0,
        "learner": policy.training.get("algo") or "",
        "gamma": policy.training.get("settings", {}).get("gamma"),
    }
    data = zlib.compress(json.dumps(facts, separators=(",", ":")).encode(), 9)
    return data + bytes(-len(data) % 4)


def record_dtype(interface: Interface) -> np.dtype:
    shape = Shape.of(interface, 1)
    return np.dtype(
        [
            *(("checksum", "<u4"), ("flags", "<u4"), ("id", "<u8")),
            *(("time", "<u4"), ("release", "<u4"), ("probability", "<f4"), ("reward", "<f4")),
            ("action", "<f4", (shape.actions,)),
            ("legal", "u1", (-(-shape.outputs // 32) * 4,)),
            ("readings", "<f4", (shape.readings,)),
        ]
    )


@dataclass(frozen=True)
class Upload:
    stream: int
    number: int
    policy: int  # the checksum of the one that acts
    policy_room: int
    work_room: int
    backlog: int
    dropped: int
    reward_wait: int
    note: bytes  # of the last reply that it took, or zeros
    description: bytes
    records: bytes

    @classmethod
    def read(cls, body: bytes) -> "Upload":
        if len(body) < SEAL.size + UPLOAD.size or not body.startswith(UPLOAD_MAGIC):
            raise PocketError("The body is not what a C client's `upload` wrote.")
        _, version, size, checksum = SEAL.unpack_from(body)
        refuse_newer("This upload", version, FORMAT_VERSION)
        if size != len(body) or checksum != zlib.crc32(body[SEAL.size :]):
            raise PocketError("The upload is damaged: its size or its checksum is wrong.")
        *numbers, length, note = UPLOAD.unpack_from(body, SEAL.size)
        rest = body[SEAL.size + UPLOAD.size :]
        return cls(*numbers, note, rest[:length], rest[length:])  # type: ignore[call-arg]


class Reply(NamedTuple):
    """With no policy, release 0 means the built-in one, and any other the one that it has."""

    stored_id: int  # up to which the device may forget this upload's records
    highest_id: int  # that it has ever sent
    note: bytes
    epsilon: float
    status: int = OK
    release: int = 0
    policy: bytes = b""

    def to(self, upload: Upload) -> bytes:
        facts = self.stored_id, self.highest_id, self.status, self.release, self.epsilon, self.note
        return sealed(REPLY_MAGIC, REPLY.pack(upload.stream, upload.number, *facts) + self.policy)


@malformed("The upload's description is malformed")
def read_description(data: bytes) -> Description:
    try:
        facts = json.loads(zlib.decompressobj().decompress(data, MAX_DESCRIPTION))
    except (zlib.error, RecursionError) as error:
        raise ValueError(error) from None
    labels = {str(name): list(map(str, each)) for name, each in facts["labels"].items()}
    interface = Interface.from_dict(facts["interface"])
    if not can_join(interface):
        raise PocketError("A C client needs a vector of readings, and one choice or ranges.")
    gamma = None if facts["gamma"] is None else float(facts["gamma"])
    training = int(facts["steps"]), str(facts["learner"]), gamma
    return Description(interface, labels, int(facts["frameskip"]), *training)


def read_records(data: bytes, interface: Interface) -> np.ndarray:
    dtype = record_dtype(interface)
    if len(data) % dtype.itemsize:
        raise PocketError(f"The upload does not hold whole records of {dtype.itemsize} bytes.")
    return np.frombuffer(data, dtype)
