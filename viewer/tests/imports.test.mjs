// Other tools' files. With real users' files at FLOODMARK_TEST_DATA, one of those too.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import {
  checkLargestBlock,
  bothWays,
  checkPeak,
  DATA,
  NEEDS_DATA,
  served,
  SNAPSHOTS,
} from "./inputs.mjs";
import { choose, click, figure, figures, floodmark, press, report, ROOT } from "./support.mjs";

async function checkSnapshot(page, path) {
  for (const pool of report(path).pools) {
    await choose(page, "Device", pool.device);
    await press(page, "2", "0");
    await click(page, "button", "Sites");
    await checkPeak(page, pool);
    await checkLargestBlock(page, pool);
  }
}

async function checkPostMortem(page, path) {
  const pool = report(path).pools.find((pool) => pool.ooms.length > 0);
  const oom = pool.ooms.at(-1);
  assert.equal(await page.locator("[data-figure=verdict]").textContent(), oom.verdict);
  const parts = await page
    .locator(".breakdown data")
    .evaluateAll((all) => all.map((d) => +d.value));
  assert.deepEqual(
    [parts[0], ...parts.slice(-2)],
    [oom.live_bytes, oom.capacity_bytes, oom.requested_bytes],
  );
  await click(page, "link", "What was live →");
  assert.equal(await figure(page, "total"), oom.live_bytes + oom.pending_bytes);
}

test("a PyTorch snapshot has the report's peak, sites and blocks", async () => {
  const path = join(SNAPSHOTS, "h200-streams.pickle.gz");
  await bothWays([path], (page) => checkSnapshot(page, path));
});

test("a snapshot that ran out opens on its verdict, and has the settings of whatif", () => {
  const path = join(SNAPSHOTS, "stand-in-holes-oom.pickle.gz");
  return served([path], async (page) => {
    assert.match(await page.locator(".breakdown").innerText(), /fragmented\s*free, in segments/);
    await checkPostMortem(page, path);
    await click(page, "link", "What if");
    const [study] = JSON.parse(floodmark("whatif", "--json", path)).pools;
    const shown = await figures(page, "Settings");
    const fitting = study.scenarios.filter((it) => it.fits).slice(0, 5);
    assert.deepEqual(
      shown.slice(0, fitting.length).map(([reserved]) => reserved),
      fitting.map((it) => it.peak_reserved_bytes),
    );
    // The recorded settings failed, so they have no peak.
    const recorded = page.getByRole("row").filter({ hasText: "recorded" });
    assert.deepEqual((await recorded.getByRole("cell").allTextContents()).slice(0, 2), ["", ""]);
    assert.ok((await page.locator(".setting").textContent()).endsWith(study.recommended_conf));
  });
});

const FIXTURES = join(ROOT, "crates/floodmark-interop/tests/fixtures");
for (const name of readdirSync(FIXTURES).filter((name) => !/\.(c|go)$|raw/.test(name))) {
  test(`every view opens on ${name}`, () =>
    served([join(FIXTURES, name)], async (page) => {
      for (const key of "1234567") {
        await press(page, key);
        assert.deepEqual(await page.getByRole("alert").allTextContents(), []);
        assert.doesNotMatch(await page.locator("main").innerText(), /NaN|undefined|Infinity/);
      }
    }));
}

test("a real failure on one of three GPUs", NEEDS_DATA, () => {
  const real = join(DATA, "torch-snapshot/oom-expandable-3gpu.pickle");
  return served([real], async (page) => {
    await checkPostMortem(page, real);
    await checkSnapshot(page, real);
  });
});
