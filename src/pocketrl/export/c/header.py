"""One C header that holds the runtime, a policy, its names and a self-test."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import NamedTuple

import jinja2
import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.export.c import kernels, thin
from pocketrl.export.c.flat import Flat, Shape, flatten
from pocketrl.export.c.program import Program, Runner
from pocketrl.export.samples import made_up_readings
from pocketrl.policy import Actions, Field, Policy
from pocketrl.policy.network import Memory

# Of the acting runtime on a Cortex-M4 with -Os, which the tests hold it to.
CODE_BYTES, STACK_BYTES = 4096, 400
MOST_ROWS = 64  # of a set, unless the program defines another number
MAX_BYTES = 64 * 2**20  # of a policy in a header, whose text takes three times that
WORDS_AT_ONCE = 2**14
TEST_STEPS, TEST_ROWS = 3, 2
FLOAT_TOLERANCE, INT8_TOLERANCE = 1e-4, 5e-3  # as a share of the greatest output
FLEET_UNITS = 64  # a client has room for two hidden layers this wide, or for its own policy
INCLUDED = ("math", "string")  # a header of either name would hide the C library's own

Constant = tuple[str, int, str]  # a name, its value, and a remark


class Footprint(NamedTuple):
    """Bytes that acting takes on a Cortex-M4."""

    policy: int
    state: int
    code: int = CODE_BYTES
    stack: int = STACK_BYTES

    @classmethod
    def of(cls, program: Program) -> "Footprint":
        flat, inputs = flatten(program), program.policy.interface.inputs
        rows = MOST_ROWS if inputs.kind == "set" else 1
        return cls(len(flat.data), 8 + 4 * (flat.work + rows + rows * len(inputs.origin)))

    def __str__(self) -> str:
        flash, ram = (self.policy + self.code) / 1024, (self.state + self.stack) / 1024
        code = f"up to {self.code:,} of code, on a Cortex-M4 with -Os"
        return (
            f"Flash: {flash:,.1f} KB ({self.policy:,} bytes of policy and {code})\n"
            f"RAM:   {ram:,.1f} KB ({self.state:,} bytes of state and up to {self.stack} of stack)"
        )


class _SelfTest(NamedTuple):
    observations: str
    outputs: str
    steps: int
    rows: int
    width: int
    tolerance: str


def header_pieces(program: Program, name: str) -> Iterator[str]:
    """Return the header whose file is called `name`, which gives its prefix, a piece at a time."""
    policy, flat, prefix = program.policy, flatten(program), prefix_of(name)
    if len(flat.data) > MAX_BYTES:
        raise PocketError(
            f"This policy takes {len(flat.data):,} bytes, above a header's limit of {MAX_BYTES:,}."
        )
    inputs, actions = policy.interface.inputs, policy.interface.actions
    is_image, is_named = inputs.kind == "image", actions.kind == "discrete"
    places = [span.start for span in inputs.spans()]
    template = jinja2.Template(
        _source("header.jinja"),
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return template.generate(
        p=prefix,
        P=prefix.upper(),
        title=_identifier(policy.interface.name).lower() or "an outside environment",
        runtime=_source("runtime.h"),
        shape=Shape.of(policy.interface, policy.frameskip),
        reading="unsigned char" if is_image else "double" if inputs.origin else "float",
        origin=", ".join(repr(float(x)) for x in inputs.origin),
        is_set=inputs.kind == "set",
        picks_row=actions.kind == "set",
        most_rows=MOST_ROWS,
        frameskip=policy.frameskip,
        masked=policy.training.get("masked") and not len(policy.interface.mask_columns),
        source=inputs.fields[0].source if is_image else (),
        small=inputs.shape,
        inputs=_distinct(
            (field.name, place, _remark(field))
            for field, place in zip(inputs.fields, places, strict=True)
        ),
        actions=_distinct(_action_constants(actions)),
        action_names=[_string(each) for each in actions.names] if is_named else [],
        first_action=int(actions.low[0]) if is_named and actions.low else 0,
        size=len(flat.data),
        work=flat.work,
        policy=_words(flat.data),
        test=_self_test(program),
        client=_client(program, flat) if thin.can_join(policy.interface) else None,
    )


def _source(name: str) -> str:
    """Return a file of this folder, with those that it includes in their places."""
    text = (files("pocketrl.export.c") / name).read_text("utf-8")
    return re.sub(r'#include "(\w+\.h)"\n', lambda included: _source(included[1]), text)


def _client(program: Program, flat: Flat) -> dict[str, object]:
    inputs, outputs = program.inputs.size, program.outputs.size
    weights = (inputs + FLEET_UNITS + outputs + 3) * (FLEET_UNITS + 1) + 2 * inputs
    tables = 1024 + 16 * inputs + 24 * outputs
    description = thin.write_description(program.policy)
    return {
        "source": _source("client.h"),
        "policy_room": max(len(flat.data), 4 * weights + tables),
        "work": 1 + max(flat.work, 2 * max(inputs, outputs, FLEET_UNITS)),
        "description": "".join(_words(description)),
        "description_bytes": len(description),
    }


def _self_test(program: Program) -> _SelfTest:
    """Float is held to what `Policy` computes, and int8 to what the runtime's twin does."""
    policy, first = program.policy, program.ops[0].kernel if program.ops else None
    inputs = policy.interface.inputs
    rows = TEST_ROWS if inputs.kind == "set" else 1
    shape = tuple(rows if side < 0 else side for side in inputs.shape)
    count = 64 if isinstance(first, kernels.Table) else TEST_STEPS
    observations = made_up_readings(policy, np.random.default_rng(0), (count, *shape))
    observations = observations if inputs.kind == "image" else observations.astype(np.float32)
    if isinstance(first, kernels.Table) and first.layer.nearest:
        observations = observations[first.is_clear(inputs.encode(np, observations))][:TEST_STEPS]
        if not len(observations):
            return _SelfTest("0", "0", 0, rows, 1, "0")
    observations = observations[:TEST_STEPS]
    is_int8 = any(isinstance(op.kernel, kernels.Quantize) for op in program.ops)
    run = Runner(program) if is_int8 else _Original(policy)
    outputs = np.concatenate([run(each[None]) for each in observations])
    tolerance = (INT8_TOLERANCE if is_int8 else FLOAT_TOLERANCE) * max(abs(outputs).max(), 1)
    listed = map(str if inputs.kind == "image" else _float, observations.ravel())
    expected = _listing(map(_float, outputs.ravel()))
    return _SelfTest(
        _listing(listed), expected, len(outputs), rows, outputs.shape[1], _float(tolerance)
    )


class _Original:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._memory = policy, Memory()

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        network, weights = self._policy.network, self._policy.weights
        outputs, self._memory = network.apply(np, weights, observations, self._memory)
        return outputs


# Names. A user's text reaches the header only as letters and digits, or as an escaped string.


def _identifier(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[A-Za-z0-9]+", plain))


def prefix_of(name: str) -> str:
    prefix = _identifier(name).lower()
    if not prefix[:1].isalpha() or prefix.startswith("pocketrl") or prefix in INCLUDED:
        raise PocketError(
            f"The header's name is the prefix of its C names, which {name!r} cannot be. Begin it "
            "with a letter from a to z, as in balance.h, and not with pocketrl, math or string."
        )
    return prefix


def _distinct(constants: Iterable[Constant]) -> list[Constant]:
    named: dict[str, Constant] = {}
    for place, (text, value, remark) in enumerate(constants):
        # -1 and 1 must differ.
        name = _identifier(re.sub(r"^-(?=\d)", "minus ", text)).upper() or str(place)
        while name in named:
            name += f"_{place}"
        named[name] = name, value, remark
    return list(named.values())


def _remark(field: Field) -> str:
    size = f"{field.size} numbers" if field.size > 1 else ""
    if field.words:
        return f"{size} from pocketrl_count_words"
    if field.ranges or (field.low is None and not field.categories):
        return size
    low, high = np.add(field.bounds, field.origin[0] if field.origin and field.low else 0)
    kind = "a whole number " if field.categories else ""
    return f"{size}{', each ' * bool(size)}{kind}from {low:.9g} to {high:.9g}"


def _action_constants(actions: Actions) -> list[Constant]:
    if actions.kind == "discrete":
        first = int(actions.low[0]) if actions.low else 0
        return [(name, first + k, "") for k, name in enumerate(actions.names)]
    if actions.kind != "continuous" or len(actions.names) != actions.outputs:
        return []
    ranges = zip(actions.names, actions.low, actions.high, strict=True)
    return [(name, k, f"from {low:g} to {high:g}") for k, (name, low, high) in enumerate(ranges)]


def _string(text: str) -> str:
    data = text.encode(errors="replace")
    plain = re.sub(rb"[^A-Za-z0-9 _.,+-]", lambda byte: b"\\%03o" % ord(byte[0]), data)
    return f'"{plain.decode()}"'


def _float(number: float) -> str:
    if not np.isfinite(number):
        raise PocketError("This policy overflows float32 on readings in its own ranges.")
    return f"{float(number):.8e}f"


def _words(data: bytes) -> Iterator[str]:
    """Yield indented lines of eight words, many at a time."""
    words = np.frombuffer(data, "<u4")
    for first in range(0, len(words), WORDS_AT_ONCE):
        digits = words[first : first + WORDS_AT_ONCE].astype(">u4").tobytes().hex(" ", 4)
        text = f"0x{digits.replace(' ', ',0x')},"
        yield "".join(f"        {text[k : k + 88]}\n" for k in range(0, len(text), 88))


def _listing(items: Iterable[str]) -> str:
    return "\n        ".join(textwrap.wrap(", ".join(items), 90, break_on_hyphens=False))
