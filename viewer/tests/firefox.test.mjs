// A smoke test in a stock Firefox, which Playwright cannot drive. It speaks WebDriver BiDi itself.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import WebSocket from "ws";

import { compile, MIB, place, record } from "./inputs.mjs";
import { calm, floodmark, onPath, report, serve } from "./support.mjs";

/** Gives `use` a way to send commands. Fails on any error that a page logs. */
async function withFirefox(use) {
  mkdirSync(place("profile"));
  const options = ["--headless", "--profile", place("profile"), "--remote-debugging-port", "0"];
  const firefox = spawn(onPath("firefox", "firefox-esr"), options, {
    stdio: ["ignore", "ignore", "pipe"],
  });
  const exited = once(firefox, "exit");
  try {
    let address;
    for await (const line of createInterface(firefox.stderr))
      if ((address = /ws:\S+/.exec(line)?.[0])) break;
    firefox.stderr.resume();
    const [socket, waiting, errors] = [new WebSocket(`${address}/session`), [], []];
    socket.on("message", (data) => {
      const message = JSON.parse(data);
      if (message.params?.level === "error") errors.push(message.params.text);
      waiting[message.id]?.(message);
    });
    await once(socket, "open");
    const send = async (method, params) => {
      socket.send(JSON.stringify({ id: waiting.length, method, params }));
      const { result, message } = await new Promise((resolve) => waiting.push(resolve));
      return result ?? assert.fail(message);
    };
    await send("session.new", { capabilities: {} });
    await send("session.subscribe", { events: ["log.entryAdded"] });
    await use(send);
    assert.deepEqual(errors, []);
  } finally {
    firefox.kill();
    await exited;
  }
}

test("Firefox shows every view, served and exported", async () => {
  const path = record("run.fmk", "--", compile("programs/host/training.c"), String(MIB), "spike");
  const { peak_bytes: peak } = report(path).pools.find((pool) => pool.name === "arena");
  floodmark("export", path, "--to", "html", "-o", place("run.html"));
  const server = await serve([path]);
  await withFirefox(async (send) => {
    let context;
    /** Evaluates an expression once the page has drawn every answer. */
    const settled = async (expression) => {
      const call = { expression: `(${calm})().then(() => ${expression})`, awaitPromise: true };
      const { result, exceptionDetails } = await send("script.evaluate", {
        ...call,
        target: { context },
      });
      return result ? result.value : assert.fail(exceptionDetails.text);
    };
    const figure = (name) => settled(`+document.querySelector("[data-figure=${name}] data").value`);
    const press = (keys) => {
      const actions = [...keys].flatMap((value) =>
        ["keyDown", "keyUp"].map((type) => ({ type, value })),
      );
      return send("input.performActions", {
        context,
        actions: [{ type: "key", id: "keys", actions }],
      });
    };
    for (const url of [server.url, pathToFileURL(place("run.html")).href]) {
      // In a used tab, Firefox can call a navigation complete while the last page still shows.
      ({ context } = await send("browsingContext.create", { type: "tab" }));
      await send("browsingContext.navigate", { context, url, wait: "complete" });
      assert.equal(await figure("peak"), peak);
      for (const key of "7654312") {
        await press(key);
        const text = await settled(`document.querySelector("main").innerText`);
        assert.doesNotMatch(text, /could not be shown|NaN|undefined|^$/);
      }
      await press("/mlp");
      assert.equal(await figure("found"), 12 * MIB);
      const pixels = `document.querySelector("canvas").getContext("2d").getImageData(0, 0, 600, 200).data`;
      assert.ok(await settled(`${pixels}.some(Boolean)`));
    }
  }).finally(server.stop);
});
