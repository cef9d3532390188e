"""What acts: observation fields, networks as lists of layers, `Policy` and its file."""

from pocketrl.base.errors import PocketError
from pocketrl.policy.fields import Field, Inputs
from pocketrl.policy.interface import Actions, Interface
from pocketrl.policy.network import Network
from pocketrl.policy.policy import Policy

__all__ = ["Actions", "Field", "Inputs", "Interface", "Network", "PocketError", "Policy"]
