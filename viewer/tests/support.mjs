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
  return execFileSync(FLOODMARK, args, { encoding: "utf8", maxBuffer: 1 << 29, stdio: "pipe" });
}

export function report(...args) {
  return JSON.parse(floodmark("report", "--json", "--top", "0", ...args));
}

/** Runs `floodmark view` until `stop` is called. */
export async function serve(args, cwd = ROOT) {
  const server = spawn(FLOODMARK, ["view", ...args], {
    cwd,
    stdio: ["ignore", "pipe", "inherit"],
  });
  const exited = once(server, "exit");
  const failed = exited.then(([status]) => Promise.reject(new Error(`view exited with ${status}`)));
  const [url] = await Promise.race([once(createInterface(server.stdout), "line"), failed]);
  const stop = () => (server.kill(), exited);
  const ask = async (query) => {
    const reply = await fetch(`${url}query`, { method: "POST", body: JSON.stringify(query) });
    const { answer, error } = await reply.json();
    if (error !== undefined) throw new Error(error);
    return answer;
  };
  return { url, pid: server.pid, stop, ask };
}

export function onPath(...names) {
  const folders = process.env.PATH.split(delimiter);
  const found = names
    .flatMap((name) => folders.map((folder) => join(folder, name)))
    .find(existsSync);
  assert.ok(found, `these need ${names[0]} on PATH`);
  return found;
}

export function launch() {
  return chromium.launch({ executablePath: onPath("chromium") });
}

/** In the page: waits until it has every answer, and has drawn them. */
export async function calm() {
  for (let frames = 0; frames < 2;) {
    await new Promise(requestAnimationFrame);
    frames = document.querySelector("[aria-busy=true], #app:empty") ? 0 : frames + 1;
  }
}

export function settle(page) {
  return page.evaluate(calm);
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

/** The text of the part of the page that a selector picks. */
export function text(page, selector = "#app") {
  return page.locator(selector).first().innerText();
}

export async function search(page, words) {
  await page.getByLabel("Search").fill(words);
  await page.keyboard.press("Enter");
  await settle(page);
}

/** The text of a picker's entries, or of the chosen one. */
export function entries(page, label, selector = "option") {
  return page
    .getByRole("combobox", { name: label, exact: true })
    .locator(selector)
    .allTextContents();
}

export async function chosen(page, label) {
  return (await entries(page, label, "option:checked"))[0];
}

/** Waits for the address, which is written at most a few times a second, and reloads the page. */
export async function reload(page) {
  await page.waitForTimeout(500);
  await page.reload();
  await settle(page);
}

/** Clicks the timeline at a share of its width. */
export async function clickPlot(page, share, action = "click") {
  const plot = page.getByLabel("Live bytes over time");
  const x = 66 + ((await plot.boundingBox()).width - 78) * share;
  await plot[action]({ position: { x, y: 100 } });
  await settle(page);
}

/** Numbers from 0 up to 1, the same for the same seed. */
export function seeded(seed) {
  return () => (seed = (seed * 48271) % 2147483647) / 2147483647;
}
