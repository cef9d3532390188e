// node run.mjs: swings up the pendulum from twelve angles. See balance.c for how to build.
import { readFile } from "node:fs/promises";
import { loadPolicy, Pendulum } from "./pendulum.mjs";

const policy = loadPolicy(await readFile(new URL("balance.wasm", import.meta.url)));
const episodes = 12;
let upright = 0;
for (let episode = 0; episode < episodes; episode++) {
  const pendulum = new Pendulum(Math.PI * ((2 * episode + 1) / episodes - 1));
  policy.reset();
  for (let step = 0; step < 200; step++) pendulum.step(policy);
  upright += pendulum.isUpright;
}
console.log(`episodes: ${episodes}\nended upright: ${upright}`);
