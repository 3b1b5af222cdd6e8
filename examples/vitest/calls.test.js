import { expect, test } from "vitest";
import { control } from "./setup.js";
import { inStock, sell } from "./shop.js";

test.each([1, 2, 3, 4, 5])("a sale of %i scans nothing", async (number) => {
  await sell("tea", number);
  await inStock("tea");
  expect((await control("calls")).map((call) => call.access)).toEqual(["update", "get"]);
});
