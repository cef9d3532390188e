"""The network that dew offers to trainers beside their usual ones."""

from pocketrl.base.errors import PocketError
from pocketrl.policy import Inputs
from pocketrl.policy.layers import Layer, Priced


def priced(inputs: Inputs, hidden: tuple[int, ...], *, terms: int = 0) -> tuple[Layer, ...] | None:
    """With `terms` above 0, return the layer that prices that many fields after the first."""
    if not terms:
        return None
    if inputs.kind != "set" or terms + 1 >= inputs.encoded_shape[-1]:
        raise PocketError(f"A network that prices {terms} terms does not suit these features.")
    if len(hidden) != 1:
        raise PocketError("A network that prices terms has one hidden layer.")
    return (Priced(terms, hidden[0]),)
