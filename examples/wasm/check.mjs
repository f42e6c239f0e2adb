// Runs the module with a clock and without, and checks its figures.
// Usage: node check.mjs MODULE.wasm [RECORDING.fmk]
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";

const [MiB, GiB] = [2 ** 20, 2 ** 30];
const [modulePath, recordingPath] = process.argv.slice(2);

for (const hasClock of [true, false]) {
  const sent = [];
  const host = {
    now_ns: () => process.hrtime.bigint(),
    send: (start, len) => sent.push(new Uint8Array(wasm.memory.buffer, start, len).slice()),
  };
  const { instance } = await WebAssembly.instantiate(readFileSync(modulePath), { host });
  const wasm = instance.exports;
  const output = (call) => (call(), Buffer.concat(sent.splice(0)));

  if (hasClock) assert.ok(wasm.use_host_clock());
  const recording = output(wasm.run);
  if (recordingPath) writeFileSync(recordingPath, recording);

  const snapshot = JSON.parse(output(wasm.snapshot));
  const [heap, buffers] = snapshot.pools;
  assert.equal(heap.sites[0].origin.scope, "model");
  assert.equal(heap.sites[0].at_peak.bytes, 3 * MiB);
  assert.equal(buffers.stats.peak_bytes, 6 * GiB);
  assert.equal(buffers.stats.live_bytes, 5 * GiB + MiB);
  assert.deepEqual(
    buffers.sites.map((site) => [site.origin.label, site.at_peak.bytes]),
    [["weights", 5 * GiB], ["activations", GiB], ["output", 0]],
  );
  assert.equal(buffers.failures[0].verdict, "fragmentation");
  assert.equal(snapshot.steps, 1);
  assert.equal(buffers.blocks[0].age_ns > 0, hasClock);
  assert.equal(snapshot.time_ns === null, !hasClock);
  assert.match(String(output(wasm.timeline)), /,alloc,"buffers",.*,0x140000000,1073741824,/);
  console.log(`${hasClock ? "with" : "without"} a clock: the figures are right`);
}
