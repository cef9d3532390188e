"""Write untrained.npz: a policy that names an app's sensors and actions, and knows nothing yet."""

from pocketrl.device import Agent, Sensor, sensors

shares = [Sensor(name, low=0, high=1) for name in ("locked", "low_power", "read_ratio")]
readings = [sensors.battery, sensors.hour, sensors.minute, *shares]

with Agent("notifier", sensors=readings, actions=["send", "hold"], store=":memory:") as agent:
    agent.policy().save("untrained.npz")
