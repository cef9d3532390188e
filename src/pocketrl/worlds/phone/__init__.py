"""Days in the life of a phone (Pavesi, 2021) and of a home, in half-hour slots."""

from pocketrl.worlds.entry import Entry

WORLDS = {
    "battery": Entry("pocketrl.worlds.phone.battery:make", "Make a phone's charge last the day"),
    "notifications": Entry(
        "pocketrl.worlds.phone.notifications:make", "Send notifications when they will be read"
    ),
    "thermostat": Entry("pocketrl.worlds.phone.thermostat:make", "Keep a home warm at least cost"),
}
