// A policy in WebAssembly, and a pendulum for it to swing up. Node and the page share this file.

export function loadPolicy(bytes) {
  // So small a module compiles at once, with no need for another thread.
  const { exports: wasm } = new WebAssembly.Instance(new WebAssembly.Module(bytes));
  const observation = new Float32Array(wasm.memory.buffer, wasm.observation(), wasm.observations());
  const action = new Float32Array(wasm.memory.buffer, wasm.action(), wasm.actions());
  if (wasm.selfTest()) throw new Error("The policy failed its self-test.");
  return {
    reset: wasm.reset,
    act(readings) {
      observation.set(readings);
      const status = wasm.act();
      if (status) throw new Error(`The policy could not act: status ${status}.`);
      return [...action];
    },
  };
}

export class Pendulum {
  constructor(angle) {
    this.angle = angle; // from upright, in radians
    this.spin = this.torque = 0;
  }

  get isUpright() {
    return Math.cos(this.angle) > 0.95 && Math.abs(this.spin) < 1;
  }

  // Lets the policy act, and 50 ms pass.
  step(policy) {
    [this.torque] = policy.act([Math.cos(this.angle), Math.sin(this.angle), this.spin]);
    const spin = this.spin + 0.05 * (15 * Math.sin(this.angle) + 3 * this.torque);
    this.spin = Math.min(Math.max(spin, -8), 8);
    this.angle += 0.05 * this.spin;
  }
}
