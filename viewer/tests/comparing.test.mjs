// Diffs of whole runs, and exports of several files or of a part of one.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { copyFileSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { bothWays, compile, driven, exported, MIB, open, place, record } from "./inputs.mjs";
import { served, SLOW, snapshot, SNAPSHOTS } from "./inputs.mjs";
import { choose, chosen, click, entries, figure, figures, floodmark } from "./support.mjs";
import { FLOODMARK, press, report, text } from "./support.mjs";

const diff = (...args) => JSON.parse(floodmark("diff", "--json", ...args)).pools;

function ranks(name, count, commands) {
  const rank = (at) =>
    driven(`${name}/rank${at}.fmk`, commands(at), { RANK: at, WORLD_SIZE: count });
  return dirname(Array.from({ length: count }, (_, at) => rank(at))[0]);
}

test("a leak under an equal spike leads the diff, on the page and in the command", async () => {
  const runs = [driven("steady.fmk", "spike 200"), driven("leaking.fmk", "spike 200 leak 30")];
  assert.match(
    floodmark("diff", ...runs),
    /^heap on cpu: live at the end .*\+120\.00 MiB.*\n {2}peak .*no change[^]*leak/,
  );
  await bothWays(runs, async (page) => {
    await press(page, "6");
    assert.equal(await figure(page, "change"), 120 * MIB);
    assert.match(await text(page, "table"), /leak\s*driven\.c/);
    await click(page, "button", "peak");
    assert.match(await text(page, "main"), /No change/);
  });
});

test("two folders of ranks are compared whole, by peak, growth and end, with their ranks", async () => {
  const before = ranks("before", 3, () => "keep 50 leak 5");
  const after = ranks("after", 3, (rank) => (rank === 2 ? "keep 50 leak 25" : "keep 50 leak 5"));
  const [first] = diff(before, after);
  assert.equal(first.rank, 2);
  await bothWays([before, after], async (page) => {
    await press(page, "6");
    assert.match(await chosen(page, "Old"), /before \(3 files\)$/);
    assert.match(await text(page, ".hero .kicker"), /rank 2 · driven · pid \d+ → \d+/);
    const fields = { peak: "peak_bytes", end: "before_teardown_bytes" };
    for (const [basis, field] of Object.entries(fields)) {
      await click(page, "button", basis);
      assert.equal(await figure(page, "change"), first[`new_${field}`] - first[`old_${field}`]);
    }
    await click(page, "button", "growth");
    assert.equal(first.new_growth_bytes_per_step, first.old_growth_bytes_per_step);
    assert.match(await text(page, "main"), /No change in heap on cpu/);
  });
});

test("a folder's earlier file is the old one, and Swap works", async () => {
  driven("pair/before.fmk", "keep 20");
  const folder = dirname(driven("pair/after.fmk", "keep 30"));
  await bothWays([folder], async (page) => {
    await press(page, "6");
    assert.equal(await figure(page, "change"), 10 * MIB);
    await click(page, "button", "Swap");
    assert.equal(await figure(page, "change"), -10 * MIB);
  });
});

test("a diff with a file that is cut short has the command's warning", () => {
  const whole = driven("whole.fmk", "churn 200000 keep 40");
  writeFileSync(place("cut.fmk"), readFileSync(whole).subarray(0, statSync(whole).size / 2));
  const [warning] = JSON.parse(floodmark("diff", "--json", place("cut.fmk"), whole)).warnings;
  return bothWays([place("cut.fmk"), whole], async (page) => {
    await press(page, "6");
    const shown = await text(page, "main [role=status]");
    assert.ok(shown.includes("may not be real") && shown.includes(warning.slice(4)), shown);
  });
});

test("an empty process does not block the diff", () => {
  const empty = snapshot("empty.json", []);
  return served([empty, empty], async (page) => {
    await press(page, "6");
    assert.match(await text(page, "main"), /Neither run holds any memory/);
  });
});

test("a folder opens despite an unreadable file, and tells of what it did not open", async () => {
  const folder = dirname(driven("mixed/run.fmk", "pool 5"));
  writeFileSync(place("mixed/lost.fmk"), "");
  copyFileSync(join(SNAPSHOTS, "stand-in-holes.pickle.gz"), place("mixed/snapshot.gz"));
  writeFileSync(place("mixed/config.json"), '{"layers": 12}');
  await bothWays([folder], async (page) => {
    assert.equal(await figure(page, "peak"), 5 * MIB);
    await page.getByText("Events are missing.").click();
    assert.match(
      await text(page, ".notices"),
      /lost\.fmk.*other profiles.* 1 in all, \S*snapshot\.gz/s,
    );
  });
});

test("an export of a range has that range alone, with the steps' own numbers", async () => {
  const path = driven("long.fmk", "spike 500 leak 3 sleep 600 leak 4 sleep 600 spike 900");
  const { phases } = report(path).processes[0];
  const middle = phases.at(-1).start_ns / 2;
  const range = [
    "--from",
    `${Math.round(middle - 2e8)}ns`,
    "--until",
    `${Math.round(middle + 2e8)}ns`,
  ];
  const heap = report(path, ...range).pools.find((pool) => pool.name === "heap");
  assert.equal(heap.allocations, 4);
  await exported([path, ...range], async (page) => {
    await page.evaluate(() => {
      const { fillText } = CanvasRenderingContext2D.prototype;
      window.labels = [];
      CanvasRenderingContext2D.prototype.fillText = function (...args) {
        window.labels.push(args[0]);
        fillText.apply(this, args);
      };
    });
    assert.equal(await figure(page, "peak"), heap.peak_bytes);
    await press(page, "2", "w");
    assert.match(await text(page, ".hint"), / of 400 ms$/);
    await press(page, "0");
    const labels = await page.evaluate(() => window.labels);
    assert.ok(labels.includes("step 4") && !labels.includes("step 1"), String(labels));
    assert.ok(!labels.includes("0 ms") && labels.some((label) => /^[4-9]\d\d ms$/.test(label)));
  });
});

test("an export of many ranks opens on the small one that leaks, and has every peak", () => {
  const folder = ranks("job", 8, (rank) => (rank === 5 ? "leak 9" : "keep 100 churn 3000"));
  const heaps = report(folder).pools.filter((pool) => pool.name === "heap");
  return exported([folder], async (page) => {
    assert.match(await chosen(page, "Process"), /^rank 5 /);
    await choose(page, "Pool", { label: "heap" });
    for (const heap of heaps) {
      await choose(page, "Process", String(heap.process));
      assert.equal(await figure(page, "peak"), heap.peak_bytes);
      assert.ok((await figures(page, "Largest sites")).length > 0);
    }
  });
});

test("an export that cannot hold every process names those that it left out", SLOW, async () => {
  const block = () => ({ bytes: 512, frames: [`f${randomBytes(9000).toString("hex")}:1`] });
  for (let rank = 0; rank < 18; rank++)
    snapshot(`wide/rank${rank}.json`, [
      { size: 2 * MIB, blocks: Array.from({ length: 50 }, block) },
    ]);
  const args = ["export", place("wide"), "--to", "html", "-o", place("wide.html")];
  const { stderr } = spawnSync(FLOODMARK, args, { encoding: "utf8" });
  assert.match(stderr, /room for only the size of the peak of .*rank\s+17/s);
  assert.ok(statSync(place("wide.html")).size < 10 * MIB);
  await open(pathToFileURL(place("wide.html")).href, async (page) => {
    assert.match(
      await text(page, "[data-notice=exported]"),
      /only the size of the peak of .*rank 17/,
    );
    assert.equal((await entries(page, "Process")).length, 18);
  });
});

test("ranks that stand out lead the page, as they lead the report", () => {
  const program = compile("programs/workloads/rank.c");
  const script = `for r in 0 1 2 3; do RANK=$r WORLD_SIZE=4 ${program} 9 spike 2 & done; wait`;
  const path = record("spiking.fmk", "--", "sh", "-c", script);
  const [first] = report(path).findings;
  assert.equal(first.kind, "rank");
  return bothWays([path], async (page) => {
    assert.match(await chosen(page, "Process"), /^rank 2 /);
    assert.ok((await text(page, "main .card")).includes(first.summary));
  });
});
