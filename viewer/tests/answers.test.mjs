// What the page says of causes, kills, source text, segments and settings.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { bothWays, compile, DATA, detail, driven, exported, folder, MIB } from "./inputs.mjs";
import { NEEDS_DATA, record, served, snapshot, SNAPSHOTS } from "./inputs.mjs";
import { choose, chosen, click, figure, floodmark, press, report } from "./support.mjs";
import { ROOT, search, settle, text } from "./support.mjs";

const KILLS = join(ROOT, "crates/floodmark-cli/tests/cli/stored/kills");
const leaking = driven("leaking.fmk", "keep 1 spike 900 sleep 50 leak 12");

const tiles = (page) =>
  page.locator(".tile").evaluateAll((all) => {
    const pair = (tile) => [tile.firstChild.textContent, +tile.querySelector("data")?.value];
    return Object.fromEntries(all.map(pair));
  });

test("the report's first finding comes first, with its line of source and the bytes there", () =>
  served([leaking], async (page) => {
    const [{ summary, location }] = report(leaking).findings;
    assert.equal(await text(page, "main h1"), summary);
    await choose(page, "Pool", { label: "heap" });
    await press(page, "2");
    await choose(page, "Show", "teardown");
    const source = readFileSync(location.file, "utf8").split("\n")[location.line - 1].trim();
    const line = await text(page, ".listing [aria-current=true]");
    assert.deepEqual(
      line.split("\t").map((it) => it.trim()),
      ["48.00 MiB", `${location.line}`, source],
    );
  }));

test("source text needs an allowed folder, and an export has it only when asked", async () => {
  const hasText = async (page) => /seen = malloc\(4 \* MIB\)/.test(await text(page));
  const check = (expected) => async (page) => assert.equal(await hasText(page), expected);
  const hints = async (page) => assert.match(await text(page), /name its folder with --source/);
  await served([leaking], hints, folder);
  await served([leaking, "--source", join(ROOT, "programs/host")], check(true), folder);
  await exported([leaking], check(false));
  await exported([leaking, "--source", ROOT], check(true));
});

test("the phases lie under the timeline, and each zooms to itself", () =>
  served([leaking], async (page) => {
    const [start, loop, teardown] = report(leaking).processes[0].phases;
    const names = await page.getByLabel("Phases").getByRole("button").allTextContents();
    assert.deepEqual(
      names.map((name) => name.split(" ")[0]),
      [start.kind, loop.kind, teardown.kind],
    );
    await page.getByRole("button", { name: /^loop of 12 marked steps/ }).click();
    await page.waitForURL(new RegExp(`range=${loop.start_ns}-${teardown.start_ns}`));
  }));

test("a killed job has a band for each process, its limit and the report's post-mortem", () => {
  const path = join(KILLS, "ranks.fmk.gz");
  const { hosts, processes } = report(path);
  const [{ kills, peak_bytes, limit_bytes }] = hosts;
  const { verdict, usage, culprit } = kills.at(-1);
  return bothWays([path], async (page) => {
    await click(page, "link", "Every process at the kill →");
    assert.equal(await text(page, "[data-figure=verdict]"), verdict);
    assert.deepEqual(
      [await figure(page, "joint"), (await tiles(page)).Limit],
      [peak_bytes, limit_bytes],
    );
    const legend = await text(page, ".legend");
    for (const { process } of usage.processes)
      assert.ok(legend.includes(`pid ${processes[process].pid} `));
    assert.match(legend, /limit/);
    const parts = await page
      .locator(".breakdown data")
      .evaluateAll((all) => all.map((it) => +it.value));
    assert.equal(parts.pop(), usage.charged_bytes);
    assert.equal(
      parts.reduce((sum, part) => sum + part),
      usage.charged_bytes,
    );
    await page.getByRole("link", { name: /^The cause is in/ }).click();
    await settle(page);
    assert.ok((await chosen(page, "Process")).includes(`pid ${culprit.pid} `));
  });
});

test("a run of two steps is too short to judge", () =>
  bothWays([driven("short.fmk", "leak 2")], async (page) => {
    await press(page, "4");
    assert.match(await text(page, "main"), /^Too few steps to judge/);
  }));

test("reserved memory that is sampled is never below the peak, and says so", () => {
  const heap = report(leaking).pools.find((pool) => pool.name === "heap");
  assert.ok(heap.reserved_is_sampled && heap.peak_reserved_bytes >= heap.peak_bytes);
  assert.match(floodmark("report", "--detail", leaking), /heap +901\.\d+ MiB .* at least 901\./);
  return served([leaking], async (page) => {
    await choose(page, "Pool", { label: "heap" });
    assert.equal((await tiles(page))["Peak reserved, at least"], heap.peak_reserved_bytes);
    assert.match(await text(page, ".legend"), /RSS\s+sampled/);
  });
});

test("the steps that are left are rounded, and a steady run has no growth", async () => {
  await served([leaking], async (page) => {
    await press(page, "4");
    const [, left] = /Room for about\s+([\d,]+) more steps/.exec(await text(page, ".tiles"));
    assert.match(left.replaceAll(",", ""), /^\d\d?0*$/);
  });
  await served(
    [record("steady.fmk", "--", compile("programs/workloads/rank.c"), "40")],
    async (page) => {
      await press(page, "4");
      assert.match(await text(page, "main"), /Nothing grows/);
    },
  );
});

test("a link opens the instant that it describes, whatever was picked before", async () => {
  const failed = join(SNAPSHOTS, "stand-in-holes-oom.pickle.gz");
  const oom = report(failed).pools[0].ooms.at(-1);
  await served([failed], async (page) => {
    await press(page, "2", "p", "ArrowLeft", "1");
    await click(page, "link", "What was live →");
    assert.equal(await figure(page, "total"), oom.live_bytes + oom.pending_bytes);
  });
  // The pool is full at its peak, and has its holes only at the end.
  await bothWays([driven("holes.fmk", "holes 64")], async (page) => {
    assert.match(await text(page, "main"), /32\.00 MiB is free in 1 segment/);
    await press(page, "2", "p", "1");
    await page.locator(".finding-head", { hasText: "fragmentation" }).getByRole("link").click();
    await settle(page);
    assert.equal((await tiles(page)).Fragmented, 32 * MIB);
  });
});

const pin = (line, caller) => ({ bytes: MIB + 1, frames: [`pin:${line}`, `main:${caller}`] });
const holes = snapshot("holes.json", [
  ...Array(250).fill({ size: 20 * MIB }),
  { size: 8 * MIB, blocks: [{ ...pin(10, 1), isOld: true }] },
  ...[1, 2, 3, 4].map((caller) => ({ size: 4 * MIB, blocks: [pin(20, caller)] })),
  { size: 2 * MIB, blocks: [{ bytes: MIB, frames: ["graph:30"] }], pool: [0, 1] },
  { size: 100 * MIB },
]);

test("the map sorts all segments, adds up, and names the line that fragments most", () =>
  bothWays([holes], async (page) => {
    await press(page, "3");
    const heads = () => page.locator(".segment-head").allInnerTexts();
    assert.match((await heads())[0], /^8\.00 MiB.*mostly from.*train\.py:10/s);
    assert.match((await heads())[5], /private pool \(0, 1\)/);
    assert.match(await text(page, ".details"), /^Causes most fragmentation.*train\.py:20/s);
    assert.equal(await figure(page, "chosen"), 4 * (MIB + 1));
    const { Reserved, "Largest hole": hole, ...parts } = await tiles(page);
    assert.equal(parts.Rounding, 5 * 511);
    assert.equal(
      Object.values(parts).reduce((sum, part) => sum + part),
      Reserved,
    );
    assert.equal(hole, 100 * MIB);
    await page.locator(".tile").getByRole("link").click();
    await settle(page);
    assert.match((await heads())[0], /^100\.00 MiB/);
  }));

test("a block older than the trace was not allocated in it, and has no age", () =>
  bothWays([holes], async (page) => {
    await press(page, "2");
    await click(page, "button", "Blocks");
    await search(page, "train.py:10");
    await page.getByRole("cell", { name: "before the trace" }).click();
    await settle(page);
    assert.equal(await detail(page, "Allocated"), "before the trace began");
    await choose(page, "Show", "range");
    assert.deepEqual([await figure(page, "total"), await figure(page, "found")], [5 * MIB + 4, 0]);
  }));

test("a real snapshot that begins mid-run is true in every view", NEEDS_DATA, () => {
  const path = join(DATA, "torch-snapshot/large.pickle");
  const [pool] = report(path).pools;
  return served([path], async (page) => {
    await press(page, "2");
    await choose(page, "Show", "range");
    await click(page, "button", "Blocks");
    const allocated = pool.sites.reduce((sum, site) => sum + site.allocated_bytes, 0);
    assert.equal(await figure(page, "total"), allocated);
    await press(page, "3");
    await choose(page, "Show", "end");
    assert.match(await text(page, ".segment-head"), /mostly from/);
    const { Reserved, Live, Rounding, ...rest } = await tiles(page);
    assert.equal(Live + Rounding + rest.Fragmented + rest["In empty segments"], Reserved);

    await press(page, "5");
    const { saving_bytes: saving } = JSON.parse(floodmark("whatif", "--json", path)).pools[0];
    assert.ok((await text(page, "main h1")).includes(`${(saving / MIB).toFixed(2)} MiB less`));
    const peak = async (words) =>
      Number(
        await page.getByRole("row", { name: words }).locator("data").first().getAttribute("value"),
      );
    assert.equal((await peak(/afresh/)) - (await peak(/recommended/)), saving);
  });
});
