// Runs before each test file. The worker's access key picks its own copy of the seed.
import { afterEach, expect, inject } from "vitest";

const endpoint = inject("endpoint");
const key = `worker${process.env.VITEST_POOL_ID}`;

delete process.env.AWS_PROFILE; // The SDK would prefer it to the keys below.
Object.assign(process.env, {
  AWS_ENDPOINT_URL_DYNAMODB: endpoint,
  AWS_REGION: "us-east-1",
  AWS_ACCESS_KEY_ID: key,
  AWS_SECRET_ACCESS_KEY: "local",
  AWS_EC2_METADATA_DISABLED: "true",
});

/** POSTs `body` to a control of the server, such as `fail-next`. Without a body it is a GET. */
export async function control(path, body) {
  const request = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`${endpoint}/${path}?key=${key}`, request);
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.message);
  return reply;
}

afterEach(async () => {
  const { unfired } = await control("reset", {});
  expect(unfired, "a fail-next never fired").toBeUndefined();
});
