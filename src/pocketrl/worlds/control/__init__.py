"""Machines with continuous actions."""

from pocketrl.worlds.entry import Entry

WORLDS = {
    "pendulum": Entry("pocketrl.worlds.control.pendulum:make", "Swing a weak pendulum upright"),
    "quadrotor": Entry("pocketrl.worlds.control.quadrotor:make", "Catch a drone and hover it"),
}
