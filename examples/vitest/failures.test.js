import { expect, test } from "vitest";
import { control } from "./setup.js";
import { inStock, sell } from "./shop.js";

test("a throttled sale is sent again", async () => {
  await control("fail-next", { operation: "UpdateItem", error: "ThrottlingException" });
  await sell("tea", 3);
  expect(await inStock("tea")).toBe(7);
});

test("the count is read afresh", async () => {
  await control("simulate", { chaos: true });
  await sell("tea", 4);
  expect(await inStock("tea")).toBe(6);
});
