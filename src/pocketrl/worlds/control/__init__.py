"""Machines with continuous actions."""

from pocketrl.worlds.entry import Entry

WORLDS = {
    "pendulum": Entry("pocketrl.worlds.control.pendulum:make", "Swing a weak pendulum upright"),
}
