// The user's choice across Refresh, reload and a restart, while a recording grows or is compacted.

import assert from "node:assert/strict";
import { test } from "node:test";

import { bothWays, checkPeak, detail, driven, driving, MIB, open, served } from "./inputs.mjs";
import { choose, chosen, click, clickPlot, entries, figure, press, reload } from "./support.mjs";
import { report, search, serve, settle, text } from "./support.mjs";

/** Refreshes until the page has caught up with the program, which is waiting. */
async function refreshUntil(page, isDone) {
  for (let tries = 0; tries === 0 || !(await isDone()); tries++) {
    assert.ok(tries < 100, "the page never caught up");
    const before = await page.locator("header").elementHandle();
    await page.getByRole("button", { name: "Refresh" }).click();
    await before.waitForElementState("hidden");
    await settle(page);
  }
}

const shows = (page, words) => async () => words.test(await text(page));

test("a recording in progress says how old it is, and Refresh or a reload reads it again", () =>
  driving("live.fmk", [], async ({ path, tell, end }) => {
    await tell("pool 8");
    await served([path], async (page) => {
      await refreshUntil(page, async () => (await figure(page, "peak")) === 8 * MIB);
      assert.match(await text(page), /in progress\. .* written \d+ s ago.*driven\.c:/s);
      await tell("keep 50");
      await choose(page, "Device", "cpu");
      for (let tries = 0; (await figure(page, "peak")) < 50 * MIB; tries++) {
        assert.ok(tries < 20, "a reload kept the old figures");
        await reload(page);
      }
      await end();
      await refreshUntil(page, async () => !(await shows(page, /in progress/)()));
    });
  }));

test("Refresh stays with its process, pool, range and block when larger ones appear", () =>
  driving("growing.fmk", [], async ({ path, tell }) => {
    for (const line of ["keep 3", "churn 500", "sleep 300", "keep 2", "sleep 300"])
      await tell(line);
    await served([path], async (page) => {
      await refreshUntil(page, async () => (await figure(page, "peak")) > 5 * MIB);
      await press(page, "2", "w");
      await click(page, "button", "Blocks");
      await page.getByRole("table", { name: "Blocks" }).locator("tbody tr").nth(1).click();
      await settle(page);
      const seen = async () => [
        await text(page, ".toolbar h2"),
        /^\S+ \S+/.exec(await text(page, ".hint"))[0],
        await detail(page, "Address"),
        await text(page, "tr[aria-selected=true] data"),
      ];
      const before = await seen();
      assert.equal(before[3], "2.00 MiB");
      await tell("pool 500");
      await refreshUntil(page, async () => (await entries(page, "Device")).length === 2);
      assert.deepEqual(await seen(), before);
      await tell("child 900");
      await refreshUntil(page, async () => /900\.00 MiB/.test(await entries(page, "Process")));
      assert.doesNotMatch(await chosen(page, "Process"), /fork/);
      assert.deepEqual(await seen(), before);

      // The range lies before the child began.
      await choose(page, "Process", "1");
      assert.doesNotMatch(await text(page, "main"), /[-−]\d+ ns/);
    });
  }));

test("a picked instant keeps its figure across a compaction, or says that it is gone", () =>
  driving("bounded.fmk", ["--max-size=16MiB"], async ({ path, tell }) => {
    const compactedUntil = async (server) =>
      (await server.ask({ ask: "overview", process: 0 })).compaction?.dropped_events ?? 0;
    for (const line of ["spike 900", "keep 1"]) await tell(line);
    await served([path], async (page, server) => {
      await choose(page, "Pool", { label: "heap" });
      await press(page, "2");
      let [kept, lost] = [0, 0];
      // Each round adds less than is kept uncompacted, so some instants outlive a compaction.
      for (let round = 0; kept === 0 || lost === 0; round++) {
        assert.ok(round < 60, `${kept} instants outlived a compaction, and ${lost} did not`);
        const before = await compactedUntil(server);
        const isNew = kept === 0 || (await chosen(page, "Show")) === "live at the peak";
        if (isNew) {
          await choose(page, "Show", "end");
          await press(page, "ArrowLeft");
        }
        const picked = [await chosen(page, "Show"), await figure(page, "total")];
        for (const line of ["keep 1", "churn 150000"]) await tell(line);
        await refreshUntil(page, () => true);
        if (await shows(page, /chosen instant has been compacted/)()) {
          assert.equal(await chosen(page, "Show"), "live at the peak");
          await click(page, "button", "Dismiss");
          lost++;
        } else if (picked[0] !== "live at the peak" && picked[0] !== "live at the end") {
          assert.equal(await figure(page, "total"), picked[1]);
          kept += Number((await compactedUntil(server)) > before);
        }
      }
    });
  }));

test("a bounded recording shows what is coarse, and keeps its exact peak", async () => {
  let path;
  await driving("compacted.fmk", ["--max-size=16MiB"], async (run) => {
    path = run.path;
    for (const line of ["churn 1500000", "spike 9", "churn 1500000"]) await run.tell(line);
  });
  const heap = report(path).pools.find((pool) => pool.name === "heap");
  await bothWays([path], async (page, server) => {
    await page.getByText("Bounded recording.").waitFor();
    await choose(page, "Pool", { label: "heap" });
    await click(page, "link", "Timeline");
    await page.locator(".legend").getByText("compacted").waitFor();
    await choose(page, "Show", "range");
    const total = await text(page, "[data-figure=total]");
    assert.ok(total.includes(heap.allocations.toLocaleString("en-US")), total);
    if (server) {
      await choose(page, "Show", "end");
      await clickPlot(page, 0.05);
      assert.equal(await chosen(page, "Show"), "live after teardown");
      assert.match(await text(page, "[role=tooltip]"), /compacted: no instant to pick/);
    }
    await checkPeak(page, heap);
  });
});

test("after a kill, the banner tells whether the frames have names", () =>
  driving("killed.fmk", [], async ({ path, tell, kill }) => {
    await tell("keep 5");
    await served([path], async (page) => {
      await kill();
      await refreshUntil(page, shows(page, /did not finish/));
      assert.match(await text(page, "main"), /driven\.c:\d+/);
    });
    await served([path], async (page) => {
      await page.locator(".notice summary").click();
      assert.doesNotMatch(await text(page, ".notices"), /come from this machine/);
      const hasNames = /driven\.c:\d+/.test(await text(page, "main"));
      assert.equal(/--local-symbols/.test(await text(page, ".notices")), !hasNames);
    });
  }));

test("an open page does not mix in another recording that is served on its port", async () => {
  const [first, second] = [driven("a/run.fmk", "pool 7"), driven("b/run.fmk", "pool 3 keep 9")];
  let server = await serve([first]);
  const { port } = new URL(server.url);
  await open(server.url, async (page) => {
    await press(page, "2");
    await search(page, "pool");
    await server.stop();
    server = await serve([second, "--port", port]);
    await page.keyboard.press("w");
    await page.getByText("Another recording.").waitFor();
    await settle(page);
    assert.equal(await page.getByLabel("Search").inputValue(), "");
    assert.match(await text(page, "[data-figure=total]"), /^3\.00 MiB/);
  }).finally(() => server.stop());
});
