import { expect, test } from "vitest";
import { inStock, sell } from "./shop.js";

test.each([1, 2, 3, 4, 5, 6, 7, 8, 9, 10])("selling %i starts from the seed", async (number) => {
  for (let sold = 0; sold < number; sold++) await sell("tea", 1);
  expect(await inStock("tea")).toBe(10 - number);
});
