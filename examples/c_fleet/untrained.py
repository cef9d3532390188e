"""Write untrained.npz: a policy that names an app's sensors and actions, and knows nothing yet."""

import tempfile

from pocketrl.device import Agent, Sensor, sensors

shares = [Sensor(name, low=0, high=1) for name in ("locked", "low_power", "read_ratio")]
readings = [sensors.battery, sensors.hour, sensors.minute, *shares]

with (
    tempfile.TemporaryDirectory() as folder,
    Agent("notifier", sensors=readings, actions=["send", "hold"], store=f"{folder}/a.db") as agent,
):
    agent.policy().save("untrained.npz")
