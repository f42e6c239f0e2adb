// Times the viewer in headless Chromium on a large recording, against `floodmark report`.
//
//   npm --prefix viewer ci
//   FLOODMARK=target/release/floodmark node bench/viewer.mjs [RECORDING]
//
// Without a recording, it makes one of 100M events from programs/workloads/churn.c.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

import { click, figure, floodmark, launch, press, report, ROOT } from "../viewer/tests/support.mjs";
import { FLOODMARK, seeded, serve, settle, visit } from "../viewer/tests/support.mjs";

const PAIRS = 50_000_000;
const ROUNDS = 3;
const GESTURES = 100;
const MIB = 1 << 20;

const folder = mkdtempSync(join(tmpdir(), "floodmark-bench-"));
const indexes = join(folder, "floodmark/views");
process.env.XDG_CACHE_HOME = folder;

function churn() {
  const [program, path] = [join(folder, "churn"), join(folder, "churn.fmk")];
  const source = join(ROOT, "programs/workloads/churn.c");
  execFileSync("gcc", ["-O2", "-g", "-pthread", "-o", program, source]);
  floodmark("run", "--quiet", "-o", path, "--", program, String(PAIRS), "1");
  return path;
}

async function seconds(action) {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
}

function peakRssMib(pid) {
  return /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1] / 1024;
}

/** Seconds from starting the command until a plot is drawn, and until the overview is whole. */
async function open(browser, path, use = () => undefined) {
  const page = await browser.newPage({ viewport: { width: 1366, height: 768 } });
  const start = performance.now();
  const elapsed = () => (performance.now() - start) / 1000;
  const server = await serve([path]);
  try {
    await page.goto(server.url);
    await page.waitForFunction(() => document.querySelector(".legend li"));
    const picture = elapsed();
    // Waiting frame by frame would take a core from the server.
    await page.waitForFunction(() => document.querySelector("header"), null, {
      polling: 100,
      timeout: 0,
    });
    await settle(page);
    const whole = elapsed();
    await use(page, server);
    return { picture, whole };
  } finally {
    await Promise.all([page.close(), server.stop()]);
  }
}

/** In the page: milliseconds from a gesture to the first frame that has every answer drawn. */
function gesture({ range, x }) {
  return new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error("a gesture had no answer")), 10_000);
    const start = performance.now();
    const check = () => {
      if (document.querySelector("[aria-busy=true]")) return;
      watcher.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
    };
    const watcher = new MutationObserver(check);
    watcher.observe(document.body, { subtree: true, attributeFilter: ["aria-busy"] });
    if (range) {
      const state = new URLSearchParams(location.hash.slice(1));
      state.set("range", range);
      location.hash = state;
    } else {
      const plot = document.querySelector("canvas");
      const { left, top } = plot.getBoundingClientRect();
      const at = { clientX: left + x, clientY: top + 80, pointerId: 1 };
      plot.dispatchEvent(new PointerEvent("pointerdown", at));
      queueMicrotask(() => plot.dispatchEvent(new PointerEvent("pointerup", at)));
    }
  });
}

const random = seeded(1);

/** Jumps to ranges anywhere, from the whole run down to a millionth of it, and then to instants. */
async function explore(page, server) {
  const { from, to } = (await server.ask({ ask: "overview", process: 0 })).range;
  const time = async (name, next) => {
    const times = [];
    for (let count = 0; count < GESTURES; count++)
      times.push(await page.evaluate(gesture, next(count)));
    const [median, p95] = [0.5, 0.95].map(
      (rank) => times.toSorted((a, b) => a - b)[rank * GESTURES - 1],
    );
    console.log(
      `${name.padEnd(28)}${median.toFixed(0)} ms, and ${p95.toFixed(0)} ms at the 95th percentile`,
    );
  };
  await press(page, "2");
  await time("zoom", () => {
    const width = (to - from) * 10 ** (-6 * random());
    const start = from + random() * (to - from - width);
    return { range: `${Math.round(start)}-${Math.round(start + width)}` };
  });
  await press(page, "0");
  for (const tab of ["Sites", "Blocks", "Flame graph"]) {
    await click(page, "button", tab);
    // A stride that never lands on one pixel twice, which would ask nothing.
    await time(`instant, ${tab.toLowerCase()}`, (count) => ({
      x: 70 + ((count * 377 + tab.length) % 850),
    }));
  }
  console.log(`server's peak RSS           ${peakRssMib(server.pid).toFixed(0)} MiB`);
  const session = await page.context().browser().newBrowserCDPSession();
  const { processInfo } = await session.send("SystemInfo.getProcessInfo");
  const tabs = processInfo
    .filter(({ type }) => type === "renderer")
    .map(({ id }) => peakRssMib(id));
  console.log(`tab's peak RSS              ${Math.max(...tabs).toFixed(0)} MiB`);
}

async function checkExport(browser, path) {
  const html = join(folder, "page.html");
  floodmark("export", path, "--to", "html", "-o", html);
  const { totals, pools } = report(path);
  await visit(browser, pathToFileURL(html).href, async (page) => {
    const peak = await figure(page, "peak");
    assert.ok([...totals, ...pools].some((whole) => whole.peak_bytes === peak));
    await press(page, "2", "p");
    assert.equal(await figure(page, "total"), peak);
  });
  console.log(
    `export                      ${(statSync(html).size / MIB).toFixed(2)} MiB, with the report's peak`,
  );
}

/** An export should take memory for what it holds, and not for each process that it passes. */
function manyProcesses() {
  const path = join(folder, "many.fmk");
  floodmark(
    "run",
    "--quiet",
    "-o",
    path,
    "--",
    "sh",
    "-c",
    "for n in $(seq 500); do ls >/dev/null; done",
  );
  const mib = (...args) => {
    const options = { encoding: "utf8", maxBuffer: 1 << 29 };
    const { stderr } = spawnSync("time", ["-f", "%M", FLOODMARK, ...args], options);
    return (stderr.trim().split("\n").at(-1) / 1024).toFixed(0);
  };
  const [exporting, reporting] = [
    mib("export", path, "--to", "html", "-o", join(folder, "many.html")),
    mib("report", path),
  ];
  console.log(
    `export of 500 processes     ${exporting} MiB of RSS, where report takes ${reporting}`,
  );
}

const browser = await launch();
try {
  const path = process.argv[2] ?? churn();
  const times = { report: [], "first picture": [], "whole overview": [], "second opening": [] };
  for (let round = 0; round < ROUNDS; round++) {
    rmSync(indexes, { recursive: true, force: true });
    times.report.push(await seconds(() => floodmark("report", path)));
    const { picture, whole } = await open(browser, path);
    times["first picture"].push(picture);
    times["whole overview"].push(whole);
    times["second opening"].push((await open(browser, path)).whole);
  }
  for (const [name, all] of Object.entries(times)) {
    console.log(`${name.padEnd(28)}${all.map((time) => time.toFixed(2)).join(", ")} s`);
  }
  const [index] = readdirSync(indexes).map((name) => statSync(join(indexes, name)).size);
  console.log(
    `index                       ${(index / MIB).toFixed(0)} MiB, for a file of ${(statSync(path).size / MIB).toFixed(0)} MiB`,
  );
  await open(browser, path, explore);
  await checkExport(browser, path);
  manyProcesses();
} finally {
  await browser.close();
  rmSync(folder, { recursive: true });
}
