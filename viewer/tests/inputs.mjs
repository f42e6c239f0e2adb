// The files that the tests open, and what they all check of one.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { after } from "node:test";
import { pathToFileURL } from "node:url";

import { choose, click, figure, figures, floodmark, launch, press, ROOT } from "./support.mjs";
import { FLOODMARK, serve, settle, visit } from "./support.mjs";

export const MIB = 1 << 20;
export const LABEL = `</script><img src="x" onerror="alert(1)"><!-- <b>&amp;"'`;
export const SNAPSHOTS = join(ROOT, "crates/floodmark-whatif/tests/fixtures");

export const folder = mkdtempSync(join(tmpdir(), "floodmark-viewer-"));
process.env.XDG_CACHE_HOME = folder;
/** Real users' files. */
export const DATA = process.env.FLOODMARK_TEST_DATA ?? join(ROOT, "../shared/data");
export const NEEDS_DATA = { skip: !existsSync(DATA) && "needs FLOODMARK_TEST_DATA" };

export const SLOW = { skip: !process.env.FLOODMARK_TEST_FULL && "needs FLOODMARK_TEST_FULL" };

let launched;
const browser = () => (launched ??= launch());
after(async () => {
  await (await launched)?.close();
  rmSync(folder, { recursive: true });
});

/** A path in the tests' folder, whose own folder exists. */
export function place(name) {
  mkdirSync(dirname(join(folder, name)), { recursive: true });
  return join(folder, name);
}

export function compile(source) {
  const program = place(basename(source, ".c"));
  if (!existsSync(program))
    execFileSync("gcc", ["-O0", "-g", "-pthread", "-o", program, join(ROOT, source), "-ldl"]);
  return program;
}

export function record(name, ...command) {
  floodmark("run", "--quiet", "-o", place(name), ...command);
  return place(name);
}

/** Records `driven.c` doing what a text says. */
export function driven(name, input, env = {}) {
  const command = ["run", "--quiet", "-o", place(name), "--", compile("programs/host/driven.c")];
  execFileSync(FLOODMARK, command, { input, stdio: "pipe", env: { ...process.env, ...env } });
  return place(name);
}

/** Gives `use` a recording of `driven.c` in progress, and the means to move the program on. */
export async function driving(name, options, use) {
  const command = ["-o", place(name), ...options, "--", compile("programs/host/driven.c")];
  const run = spawn(FLOODMARK, ["run", "--quiet", ...command], { detached: true });
  const exited = once(run, "exit");
  const tell = (line) => (run.stdin.write(`${line}\n`), once(run.stderr, "data"));
  const end = () => (run.stdin.end(), exited);
  const kill = () => (process.kill(-run.pid, "SIGKILL"), exited);
  try {
    await use({ path: place(name), tell, end, kill });
  } finally {
    await end();
  }
}

/**
 * A PyTorch snapshot on `cuda:0`. Each segment is its size and its blocks, which lie from its start.
 * A block has its `bytes`, and its `frames` as `name:line`; it `isOld` if the trace lacks it.
 */
export function snapshot(name, segments) {
  const trace = [];
  const segment = ({ size, blocks = [], pool = [0, 0] }, at) => {
    const address = (at + 1) * 2 ** 28;
    let end = address;
    const listed = blocks.map(({ bytes, frames: names, isOld }) => {
      const frame = ([name, line]) => ({ name, line: +line, filename: "/job/train.py" });
      const [frames, rounded] = [
        names.map((it) => frame(it.split(":"))),
        512 * Math.ceil(bytes / 512),
      ];
      if (!isOld) trace.push({ action: "alloc", addr: end, size: bytes, stream: 0, frames });
      const own = { address: end, size: rounded, requested_size: bytes, frames };
      end += rounded;
      return { ...own, state: "active_allocated" };
    });
    listed.push({ address: end, size: address + size - end, state: "inactive" });
    const where = { device: 0, address, stream: 0, segment_pool_id: pool };
    return { ...where, total_size: size, segment_type: "large", blocks: listed };
  };
  writeFileSync(
    place(name),
    JSON.stringify({ segments: segments.map(segment), device_traces: [trace] }),
  );
  return place(name);
}

export async function open(url, use, options) {
  return visit(await browser(), url, use, options);
}

/** Serves some files to `use`. */
export async function served(paths, use, cwd) {
  const server = await serve(paths, cwd);
  try {
    await open(server.url, (page) => use(page, server));
  } finally {
    await server.stop();
  }
}

/** Exports with some arguments, and opens the page for `use`. */
export function exported(args, use) {
  floodmark("export", ...args, "--to", "html", "-o", place("exported.html"));
  return open(pathToFileURL(place("exported.html")).href, use);
}

/** Checks the served page, and then the exported one. */
export async function bothWays(args, use) {
  await served(args, use);
  await exported(args, use);
}

/** Zooms to the peak, and holds the tables there against one pool of `report --json`. */
export async function checkPeak(page, pool) {
  await click(page, "link", "Timeline");
  await press(page, "p");
  await page.waitForURL(/range=/);
  assert.equal(await figure(page, "total"), pool.peak_bytes);

  await choose(page, "By", "stack");
  const held = pool.sites.filter((site) => site.blocks_at_peak > 0);
  const expected = held.map((site) => [site.bytes_at_peak, site.blocks_at_peak, site.allocations]);
  assert.deepEqual(await figures(page, "Sites"), expected.slice(0, 25));

  await click(page, "button", "Blocks");
  const blocks = held.reduce((sum, site) => sum + site.blocks_at_peak, 0);
  assert.equal(await figure(page, "total"), pool.peak_bytes);
  const total = await page.locator("[data-figure=total]").textContent();
  assert.ok(total.includes(` ${blocks.toLocaleString("en-US")} block`), total);
}

/** Picks the largest block, and holds its details against the sites of `report --json`. */
export async function checkLargestBlock(page, pool) {
  await page.getByRole("table", { name: "Blocks" }).locator("tbody tr").first().click();
  await settle(page);
  const collapsed = page.getByRole("button", { name: /\d+ \w+ frames/ });
  while (await collapsed.count()) await collapsed.first().click();
  const [[bytes]] = await figures(page, "Blocks");
  assert.ok((await detail(page, "Size")).includes(`${bytes.toLocaleString("en-US")} bytes`));

  const shown = await page.locator(".stack .frame").evaluateAll((frames) => {
    return frames.map((frame) => frame.querySelector("code")?.title ?? "");
  });
  const line = ({ file, line, module }) =>
    file && line ? `${file}:${line}` : (file ?? module ?? "");
  const own = pool.sites.filter((site) => site.stack.map(line).join() === shown.join());
  assert.ok(
    own.some((site) => site.bytes_at_peak >= bytes),
    `no such site: ${shown}`,
  );
}

export function detail(page, name) {
  return page.locator(`[data-property=${name}]`).textContent();
}
