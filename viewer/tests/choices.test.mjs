// The address holds what was chosen, and keys and the mouse do what they say.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import { bothWays, compile, detail, driven, MIB, record, served, SNAPSHOTS } from "./inputs.mjs";
import { choose, chosen, click, clickPlot, entries, figure, figures, press } from "./support.mjs";
import { reload, search, settle, text } from "./support.mjs";

const program = compile("programs/host/training.c");
const training = record("training.fmk", "--", program, String(2 * MIB), "spike");
const snapshot = join(SNAPSHOTS, "h200-streams.pickle.gz");

test("a chosen block survives a reload and Back, though no list on the page has it", () =>
  served([training], async (page) => {
    await choose(page, "Device", "cpu");
    await choose(page, "Pool", { label: "heap" });
    await press(page, "2");
    await choose(page, "Show", "range");
    await click(page, "button", "Blocks");
    await click(page, "button", /^Size/);
    await click(page, "button", "Show more");
    await page.getByRole("table", { name: "Blocks" }).locator("tbody tr").last().click();
    await settle(page);
    const block = () => text(page, ".properties");
    const before = await block();
    assert.match(before, /Address.*Allocated.*Freed/s);
    await reload(page);
    assert.equal(await page.locator("tr[aria-selected=true]").count(), 0);
    assert.equal(await block(), before);
    await choose(page, "Device", "npu:0");
    await page.goBack();
    await settle(page);
    assert.equal(await block(), before);
  }));

test("the legend's switches and a widened frame survive a reload", () =>
  bothWays([training], async (page) => {
    await press(page, "2");
    const line = page.locator(".legend").getByRole("button", { name: /^reserved/ });
    await line.click();
    await click(page, "button", "Flame graph");
    await page
      .getByLabel("Flame graph")
      .getByRole("button", { name: /^forward/ })
      .click();
    await reload(page);
    assert.equal(await line.getAttribute("aria-pressed"), "false");
    assert.match(await text(page, ".flame [aria-pressed=true]"), /^forward/);
    // Four layers lie under the frame, so it is credited to none of them.
    assert.equal(await figure(page, "chosen"), 12 * MIB);
    assert.equal(await detail(page, "Role"), "activation");
    assert.equal(await page.locator("[data-property=Scope]").count(), 0);
    assert.deepEqual(await figures(page, "Parts"), Array(4).fill([3 * MIB]));
  }));

test("another process opens on the same device and pool, and entries tell processes apart", () => {
  const runs = ["old", "new"].map((name) =>
    driven(`${name}/run.fmk`, "keep 1 " + "pool 2 ".repeat(11)),
  );
  return served(runs, async (page) => {
    const devices = Array.from({ length: 11 }, (_, at) => `npu:${at + 1}`);
    assert.deepEqual(await entries(page, "Device"), ["cpu", ...devices]);
    const processes = await entries(page, "Process");
    assert.deepEqual(
      processes.map((entry) => /(\w+)\/run\.fmk · pid/.exec(entry)[1]),
      ["old", "new"],
    );
    for (const [device, pool] of [
      ["npu:10", "arena"],
      ["cpu", "heap"],
    ]) {
      await choose(page, "Device", device);
      await choose(page, "Pool", { label: pool });
      for (const process of "10") {
        await choose(page, "Process", process);
        assert.deepEqual(
          [await chosen(page, "Device"), await chosen(page, "Pool")],
          [device, pool],
        );
      }
    }
  });
});

test("an address and a shape are found in every tab", () =>
  bothWays([training], async (page) => {
    await press(page, "2");
    for (const tab of ["Sites", "Blocks", "Flame graph"]) {
      await click(page, "button", tab);
      for (const [words, bytes] of [
        ["0x4400100", 3 * MIB],
        ["f32[ 786432 ]", 12 * MIB],
        ["0x3", 0],
      ]) {
        await search(page, words);
        assert.equal(await figure(page, "found"), bytes, `${words} in ${tab}`);
      }
    }
    await search(page, "logits");
    const found = await page.locator(".flame button:not(.unmatched)").allTextContents();
    assert.ok(
      found.some((name) => /^logits/.test(name)) && !found.some((name) => /^spike/.test(name)),
    );
  }));

test("the arrows leave the peak of a snapshot in both directions", () =>
  bothWays([snapshot], async (page) => {
    await press(page, "2");
    for (const arrow of ["ArrowRight", "ArrowLeft"]) {
      await choose(page, "Show", "peak");
      await press(page, arrow);
      assert.notEqual(await chosen(page, "Show"), "live at the peak", arrow);
    }
  }));

test("keys work after a picker was used, and gestures change only what they say", () =>
  served([training], async (page) => {
    await choose(page, "Device", "cpu");
    await press(page, "2");
    const pool = page.getByRole("combobox", { name: "Pool" });
    await pool.selectOption({ label: "heap" });
    await pool.focus();
    const range = async () => (
      await page.waitForTimeout(500),
      /range=([\d-]+)/.exec(page.url())?.[1]
    );
    await press(page, "w", "w", "d");
    const before = await range();
    await press(page, "a", "ArrowLeft", "m");
    assert.equal(await chosen(page, "Pool"), "heap");
    assert.notEqual(await range(), before);

    const instant = await chosen(page, "Show");
    await clickPlot(page, 0.9, "dblclick");
    assert.equal(await range(), undefined);
    await press(page, "w", "w");
    assert.equal(await chosen(page, "Show"), instant);

    await press(page, ..."w".repeat(30), "d");
    const deepest = await range();
    await press(page, "w", "w");
    assert.equal(await range(), deepest);
  }));

test("the keyboard alone reaches the evidence, a block, its stack, the map and the help", () =>
  served([training], async (page) => {
    /** Presses Tab until the focus has this text or label, and then Enter. */
    const reach = async (words, key = "Enter") => {
      const focused = () =>
        page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.innerText);
      for (let stops = 0; stops === 0 || !words.test(await focused()); stops++) {
        assert.ok(stops < 80, `Tab never reached ${words}`);
        await page.keyboard.press("Tab");
      }
      await press(page, key);
    };
    await reach(/^Evidence/);
    assert.equal(await figure(page, "growth"), 2 * MIB);
    await reach(/^Timeline$/);
    await reach(/^Blocks$/);
    await reach(/^40\.00 MiB/, "ArrowDown");
    assert.match(await detail(page, "Size"), /^8\.00 MiB/);
    await reach(/^\d+ library frames$/);
    assert.match(await text(page, ".stack"), /libc/);
    await press(page, "Escape", "/");
    await page.keyboard.type("mlp");
    await press(page, "Enter");
    assert.equal(await figure(page, "found"), 12 * MIB);
    await reach(/^Device$/, "ArrowUp");
    assert.equal(await chosen(page, "Device"), "cpu");
    await press(page, "ArrowDown", "3");
    await reach(/^mostly from/);
    assert.match(await text(page, ".details .kicker"), /^Site/);
    await press(page, "?");
    assert.ok(await page.getByRole("dialog").isVisible());
    await press(page, "Escape", "7");
    await reach(/^\s*pid \d+ · training.*MiB/s);
    assert.equal(await text(page, "nav [aria-current]"), "Overview");
  }));

test("a line number is never broken, however narrow the panel", () =>
  served([training], async (page) => {
    await press(page, "2");
    await page.evaluate(() => (document.querySelector(".details").style.width = "70px"));
    const heights = await page
      .locator(".stack .unbroken")
      .evaluateAll((all) => all.map((number) => number.getBoundingClientRect().height));
    assert.ok(heights.length > 0 && heights.every((height) => height < 20), String(heights));
  }));
