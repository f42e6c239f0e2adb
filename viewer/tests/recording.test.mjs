// A recording whose every block is known, served and exported.

import assert from "node:assert/strict";
import { test } from "node:test";

import { checkLargestBlock, checkPeak, compile, exported, detail, LABEL, MIB } from "./inputs.mjs";
import { record, served } from "./inputs.mjs";
import { choose, click, clickPlot, figure, figures, press, report, settle } from "./support.mjs";

const program = compile("programs/host/training.c");
const leaking = record("leaking.fmk", "--", program, String(2 * MIB), LABEL);
const smaller = record("smaller.fmk", "--", program, String(MIB), LABEL);
const arena = report(leaking).pools.find((pool) => pool.name === "arena");
const SPIKE = 40 * MIB + 1;
const PEAK = 8 * MIB + 4 * 3 * MIB + 4 * 2 * MIB + SPIKE;

const openers = {
  served: (use) => served([leaking], use),
  exported: (use) => exported([leaking], use),
};

for (const [kind, open] of Object.entries(openers)) {
  test(`${kind}: the peak and its largest block are the report's`, () =>
    open(async (page) => {
      assert.deepEqual([await figure(page, "peak"), arena.peak_bytes], [PEAK, PEAK]);
      await checkPeak(page, arena);
      await checkLargestBlock(page, arena);
      assert.equal(await detail(page, "Role"), "scratch");
      assert.equal(await detail(page, "Accesses"), "2 reads, 1 write of 3.00 MiB in all");
    }));

  test(`${kind}: a label full of markup shows as typed`, () =>
    open(async (page) => {
      for (const view of ["Overview", "Address map", "Timeline"]) {
        await click(page, "link", view);
        if (view === "Address map") {
          await page.locator(".segment").getByTitle(LABEL).click();
          await settle(page);
        }
        assert.ok((await page.locator("main").textContent()).includes(LABEL), view);
      }
      assert.equal(
        await page.getByLabel("Details").getByRole("heading").first().textContent(),
        LABEL,
      );
      await page.getByLabel("Search").fill("</SCRIPT><img");
      await settle(page);
      assert.equal(await figure(page, "found"), SPIKE);
      await click(page, "button", "Flame graph");
      assert.ok((await page.getByLabel("Flame graph").textContent()).includes(LABEL));
      assert.equal(await page.locator("img").count(), 0);
    }));

  test(`${kind}: a finding leads to its growth, and the map has the holes`, () =>
    open(async (page) => {
      await page
        .locator("[data-figure=cause]")
        .filter({ hasText: "grows by" })
        .getByRole("link")
        .click();
      await settle(page);
      assert.equal(await figure(page, "growth"), arena.growth[0].bytes_per_step);
      await click(page, "link", "Address map");
      const tiles = await page.locator(".tile data").evaluateAll((all) => all.map((d) => +d.value));
      const { free_bytes: free, largest_free_bytes: largest } = arena.fragmentation;
      assert.deepEqual(tiles, [128 * MIB, PEAK, free, 0, largest]);
    }));
}

test("the export says what it left out, and a click goes to an instant that it kept", () =>
  exported([leaking], async (page) => {
    await page.getByText("What was left out").click();
    assert.match(await page.locator("[data-notice=exported]").innerText(), /4,096 columns/);
    await click(page, "link", "Timeline");
    // One end of the run may be nearest to the peak, but not both.
    const totals = [];
    for (const share of [0.002, 0.998]) {
      await clickPlot(page, share);
      totals.push(await figure(page, "total"));
    }
    assert.ok(Math.min(...totals) < PEAK, String(totals));
  }));

test("the plot is drawn, and the mouse finds the peak and its block on it", () =>
  served([leaking], async (page) => {
    await press(page, "2", "p");
    await choose(page, "Show", "end");
    const plot = page.getByLabel("Live bytes over time");
    const middle = 66 + ((await plot.boundingBox()).width - 78) / 2;
    const painted = await plot.evaluate((canvas, x) => {
      const { data } = canvas.getContext("2d").getImageData(x + 1, 0, 1, canvas.height);
      return data.filter((value, at) => at % 4 === 3 && value === 255).length / canvas.height;
    }, middle);
    assert.ok(painted > 0.3, `only ${painted} of the peak's column is painted`);
    await plot.click({ position: { x: middle + 1, y: 100 } });
    await settle(page);
    assert.equal(await figure(page, "total"), PEAK);

    // The largest block lies at the bottom.
    const blocks = page.getByLabel("Lifetimes of single blocks");
    await blocks.click({ position: { x: middle + 1, y: (await blocks.boundingBox()).height - 4 } });
    await settle(page);
    assert.match(await detail(page, "Size"), /41,943,041 bytes/);
  }));

test("the address holds the state, and keys reach it", () =>
  served([leaking], async (page) => {
    await press(page, "2", "w", "ArrowLeft", "/");
    await page.keyboard.type("mlp");
    await click(page, "button", "Site");
    await page.waitForURL(/sort=name/);
    const before = [await figure(page, "total"), await figures(page, "Sites")];
    await page.reload();
    await settle(page);
    assert.deepEqual([await figure(page, "total"), await figures(page, "Sites")], before);
    assert.equal(await page.getByLabel("Search").inputValue(), "mlp");

    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await press(page, "t");
    assert.notEqual(await background(), light);
    await page.goBack();
    await settle(page);
    assert.equal(await figure(page, "peak"), PEAK);
  }));

test("a range has what was allocated in it, and the pickers reach every pool", () =>
  served([leaking], async (page) => {
    await choose(page, "Device", "cpu");
    const heap = report(leaking).pools.find((pool) => pool.name === "heap");
    await choose(page, "Pool", { label: "heap" });
    assert.equal(await figure(page, "peak"), heap.peak_bytes);
    await click(page, "link", "Timeline");
    await choose(page, "Show", "range");
    const allocated = heap.sites.reduce((sum, site) => sum + site.allocated_bytes, 0);
    assert.equal(await figure(page, "total"), allocated);
    await press(page, "p");
    assert.ok((await figure(page, "total")) < allocated);
    await click(page, "link", "Address map");
    await page.getByText("heap on cpu has no segments").waitFor();
  }));

test("two recordings have a diff", () =>
  served([leaking, smaller], async (page) => {
    await click(page, "link", "Diff");
    await click(page, "button", "peak");
    assert.equal(await figure(page, "change"), -4 * MIB);
    await click(page, "link", "Overview");
    await choose(page, "Process", "1");
    assert.equal(await figure(page, "peak"), PEAK - 4 * MIB);
  }));

test("a stale address and a lost server are explained", () =>
  served([leaking], async (page, server) => {
    await page.goto(`${server.url}#view=timeline&site=999999&pool=77&range=x`);
    await page.getByLabel("Details").getByText("Not here").waitFor();
    // Failing the request itself would put an error in the console, as a lost server does.
    await page.evaluate(() => (window.fetch = () => Promise.reject(new TypeError())));
    await press(page, "w");
    await page.getByText("The server is gone").first().waitFor();
  }));
