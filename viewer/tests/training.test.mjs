// A real PyTorch run that leaks. FLOODMARK_TEST_TORCH names a Python that has PyTorch.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import { bothWays, MIB, record } from "./inputs.mjs";
import {
  figure,
  figures,
  floodmark,
  press,
  report,
  ROOT,
  search,
  settle,
  text,
} from "./support.mjs";

const python = process.env.FLOODMARK_TEST_TORCH;

test("a training run", { skip: !python && "needs FLOODMARK_TEST_TORCH" }, async () => {
  const path = record(
    "gpt.fmk",
    "--",
    python,
    join(ROOT, "programs/training/train_gpt.py"),
    "--steps",
    "6",
  );
  const { findings, pools } = report(path);
  const torch = pools.find((pool) => pool.name === "torch");
  const { changes } = JSON.parse(floodmark("fit", "--json", path));
  const activations = torch.groups.role.find(({ name }) => name === "activation").bytes_at_peak;
  const inStep = torch.sites.filter(({ stack }) => stack.some((it) => it.function === "step"));
  assert.ok(torch.sites.every(({ stack }) => stack.at(-1).kind !== "cut"));

  await bothWays([path], async (page) => {
    assert.equal(await text(page, "main h1"), findings[0].summary.replaceAll("`", ""));
    assert.equal(await text(page, ".holders code"), findings[0].held_by[0].path);
    await press(page, "2");
    await page.getByRole("table", { name: "Sites" }).locator("tbody tr").nth(1).click();
    await settle(page);
    assert.equal(await page.locator("[data-property=Operation], [data-property=Role]").count(), 0);
    assert.deepEqual((await figures(page, "Parts")).slice(0, 3), Array(3).fill([32 * MIB]));

    await search(page, "activation");
    assert.equal(await figure(page, "found"), activations);
    // The signatures of C++ functions have this word too, but the page does not show them.
    await search(page, "step");
    assert.equal(
      await figure(page, "found"),
      inStep.reduce((sum, it) => sum + it.bytes_at_peak, 0),
    );

    await press(page, "5");
    const shown = await figures(page, "Changes to the training");
    assert.deepEqual(
      shown.flat(),
      changes.map((change) => change.peak_bytes),
    );
  });
});
