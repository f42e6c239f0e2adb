// Starts the command and a browser, and fails on anything that the page should not do.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

export const ROOT = resolve(import.meta.dirname, "../..");
export const FLOODMARK = resolve(process.env.FLOODMARK ?? join(ROOT, "target/debug/floodmark"));

export function floodmark(...args) {
  return execFileSync(FLOODMARK, args, { encoding: "utf8", maxBuffer: 1 << 30 });
}

export function report(...args) {
  return JSON.parse(floodmark("report", "--json", "--top", "0", ...args));
}

/** Runs `floodmark view` until `stop` is called. */
export async function serve(args, env = {}) {
  const server = spawn(FLOODMARK, ["view", ...args], {
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const exited = once(server, "exit");
  const failed = exited.then(([status]) => Promise.reject(new Error(`view exited with ${status}`)));
  const [url] = await Promise.race([once(createInterface(server.stdout), "line"), failed]);
  const stop = () => (server.kill(), exited);
  return { url, pid: server.pid, stop };
}

export function launch() {
  const folders = process.env.PATH.split(delimiter);
  const executablePath = folders.map((folder) => join(folder, "chromium")).find(existsSync);
  assert.ok(executablePath, "these need chromium on PATH");
  return chromium.launch({ executablePath });
}

/** Waits until the page has every answer, and has drawn them. */
export async function settle(page) {
  await page.waitForSelector("#app > *", { state: "attached" });
  await page.evaluate(async () => {
    for (let calm = 0; calm < 2;) {
      await new Promise(requestAnimationFrame);
      calm = document.querySelector("[aria-busy=true]") ? 0 : calm + 1;
    }
  });
}

/** Opens a page for `use`. Requests to anywhere else are stopped, and fail it as errors do. */
export async function visit(browser, url, use, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1366, height: 768 }, ...options });
  const faults = [];
  const own = url.split("#")[0];
  const isOutside = (target) => !String(target).startsWith(own);
  await context.route(isOutside, (route) => {
    faults.push(`a request for ${route.request().url()}`);
    return route.abort();
  });
  const page = await context.newPage();
  page.setDefaultTimeout(90_000);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => (faults.push("a dialog"), dialog.dismiss()));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  try {
    await page.goto(url);
    await settle(page);
    await use(page);
  } finally {
    await context.close();
    assert.deepEqual(faults, []);
  }
}

export async function press(page, ...keys) {
  for (const key of keys) {
    await page.keyboard.press(key);
    await settle(page);
  }
}

export async function click(page, role, name) {
  await page.getByRole(role, { name, exact: true }).first().click();
  await settle(page);
}

export async function choose(page, label, value) {
  await page.getByRole("combobox", { name: label, exact: true }).selectOption(value);
  await settle(page);
}

/** The exact figure that an element shows rounded. */
export async function figure(page, name) {
  return Number(await page.locator(`[data-figure=${name}] data`).first().getAttribute("value"));
}

/** The exact figures in each row of a table. */
export function figures(page, table) {
  const rows = page.getByRole("table", { name: table, exact: true }).locator("tbody tr");
  return rows.evaluateAll((all) =>
    all.map((row) => [...row.querySelectorAll("data")].map((data) => Number(data.value))),
  );
}
