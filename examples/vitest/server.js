// Starts one server for the whole run. Set PARTIQL if `partiql` is not on the PATH.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

export default async function ({ provide }) {
  const options = ["serve", "--port", "0", "--isolate", "--init", "seed.sql"];
  const server = spawn(process.env.PARTIQL ?? "partiql", options, {
    stdio: ["ignore", "pipe", "inherit"],
  });
  for await (const line of createInterface(server.stdout)) {
    provide("endpoint", line.split(" ").at(-1)); // Listening on http://127.0.0.1:PORT
    return () => server.kill();
  }
  throw new Error("partiql serve did not start");
}
