// Asks the server, an exported page and the commands the same random questions.
// With FLOODMARK_TEST_FULL, it asks them of every file in FLOODMARK_TEST_DATA too.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";

import { build } from "esbuild";

import { compile, DATA, driven, MIB, NEEDS_DATA, place, record, SNAPSHOTS } from "./inputs.mjs";
import { floodmark, report, ROOT, seeded, serve } from "./support.mjs";

const { FLOODMARK_TEST_FULL: isFull, FLOODMARK_TEST_TORCH: python } = process.env;
const SEED = Number(process.env.FLOODMARK_TEST_SEED ?? 1);
const QUESTIONS = isFull ? 400 : 120;
const SORTS = ["bytes", "blocks", "allocations", "change", "name", "born", "lifetime", "address"];

// The page's own code, without the page.
const entryPoints = [join(ROOT, "viewer/src/data/offline/index.ts")];
await build({ entryPoints, bundle: true, format: "esm", outfile: place("offline.mjs") });
const { offlineBackend } = await import(place("offline.mjs"));

function exportOf(...args) {
  floodmark("export", ...args, "--to", "html", "-o", place("page.html"));
  const page = readFileSync(place("page.html"), "utf8");
  return offlineBackend(/<script id="answers"[^>]*>(.*?)<\/script>/s.exec(page)[1]);
}

const sum = (items, field) => items.reduce((sum, item) => sum + (item[field] ?? 0), 0);
const descending = (numbers) => numbers.filter(Boolean).sort((a, b) => b - a);
const rows = (change) => ({ search: "", sort: "bytes", ascending: false, limit: 20000, ...change });

/** Every pool set that the server offers, each with the report's pool if it is one. */
async function targetsOf(server, { processes, pools }) {
  const own = async ({ id: process }) => {
    const overview = await server.ask({ ask: "overview", process });
    return overview.subjects.map((subject) => {
      const pool = pools.filter((it) => it.process === process)[subject.id];
      return { about: { process, subject: subject.id }, overview, subject, pool };
    });
  };
  return (await Promise.all(processes.map(own))).flat();
}

/** The report's sites at the peak, at the end and in all, whole and searched for one line. */
async function checkAgainstReport(server, { about, pool, subject }, pick) {
  const fields = { peak: "bytes_at_peak", end: "bytes_at_end", run: "allocated_bytes" };
  assert.deepEqual([subject.peak_bytes, subject.end_bytes], [pool.peak_bytes, pool.end_bytes]);
  for (const [when, field] of Object.entries(fields)) {
    if (pool.sites.length === 0 || pool.sites[0][field] === null) continue;
    const ask = (search) =>
      server.ask({ ask: "sites", ...about, when, group: "stack", rows: rows({ search }) });
    const { rows: listed, whole } = await ask("");
    const all = descending(pool.sites.map((site) => site[field]));
    assert.deepEqual(descending(listed.map((row) => row.bytes)), all.slice(0, rows().limit), when);
    assert.equal(whole.bytes, sum(pool.sites, field), when);
    const line = (frame) => (frame?.file && frame.line ? `${frame.file}:${frame.line}` : "");
    const search = line(pick(pick(pool.sites).stack));
    const found = pool.sites.filter(({ stack }) =>
      stack.some((frame) => line(frame).includes(search)),
    );
    if (search) assert.equal((await ask(search)).found.bytes, sum(found, field), search);
  }
}

/** A range of time, as `report` cuts it, as the server sums it, and as an export holds it. */
async function checkRange(server, path, targets, random) {
  const timed = targets.filter((it) => it.pool && it.overview.timed && it.subject.has_timeline);
  const [{ overview } = {}] = timed;
  if (!overview) return;
  const start = Math.max(overview.range.from, (overview.coarse_until ?? 0) + 1);
  const ends = [random(), random()].map((share) =>
    Math.round(start + share * (overview.range.to - start)),
  );
  const range = { from: Math.min(...ends), to: Math.max(...ends) };
  const cut = ["--from", `${range.from}ns`, "--until", `${range.to}ns`];
  const [{ pools }, page] = [report(path, ...cut), exportOf(path, ...cut)];
  for (const { about, pool } of timed) {
    const part = pools.find(({ id }) => id === pool.id);
    const sites = await server.ask({
      ask: "sites",
      ...about,
      when: { range },
      group: "stack",
      rows: rows(),
    });
    assert.deepEqual(sites.whole, {
      bytes: sum(part.sites, "allocated_bytes"),
      blocks: part.allocations,
    });
    const { rows: blocks } = await server.ask({
      ask: "blocks",
      ...about,
      when: { range },
      rows: rows(),
    });
    if (part.allocations <= 20000) assert.equal(sum(blocks, "bytes"), sites.whole.bytes);
    const own = (await page.ask({ ask: "overview", process: about.process })).subjects.find(
      ({ id }) => id === about.subject,
    );
    assert.equal(own?.peak_bytes ?? 0, part.peak_bytes);
    if (!own) continue;
    const kept = await page.ask({
      ask: "sites",
      ...about,
      when: "run",
      group: "stack",
      rows: rows(),
    });
    assert.deepEqual(
      descending(kept.rows.map((it) => it.bytes)),
      descending(sites.rows.map((it) => it.bytes)),
    );
  }
}

/** A random query. Its words and keys come from a first answer, so that most find something. */
async function question(server, page, { about, overview, subject }, pick, random) {
  const kept = page.kept.instants(about).filter(({ event }) => event !== subject.peak.event);
  const instants = [...kept, { event: Math.floor(random() * overview.end.event) }];
  // The page offers no instant of an input that has only totals.
  const during =
    subject.peak_bytes === null ? [] : ["peak", "peak", { event: pick(instants).event }];
  const when = pick([...during, "end", "run"]);
  const [group, frames] = [pick(["line", "stack"]), pick(subject.frames)];
  const table = await server.ask({
    ask: "sites",
    ...about,
    when,
    group,
    rows: rows({ limit: 200 }),
  });
  const row = pick(table.rows);
  const name = table.names[row?.site] ?? {};
  const { frames: stack = [] } = row
    ? await server.ask({ ask: "stacks", ...about, sites: [row.site] })
    : {};
  const blocks = { ask: "blocks", ...about, when, rows: rows({ limit: 50 }) };
  const block = subject.has_blocks && pick((await server.ask(blocks)).rows);
  const words = [
    name.scope,
    name.label,
    name.role,
    name.operation,
    name.location,
    name.shape?.join(", "),
  ];
  const word = pick(
    [...words, pick(stack)?.function, pick(stack)?.module, block?.address].filter(Boolean),
  );
  const search = pick(["", word, word, word?.slice(1, 5).toUpperCase()]) ?? "";
  const order = rows({
    search,
    sort: pick(SORTS),
    ascending: random() < 0.4,
    limit: pick([1, 25, 400]),
  });
  const flame = { ask: "flame", ...about, when, frames };
  const frame = pick((await server.ask(flame)).frames);
  const choice = pick(
    [
      "largest",
      row && { site: row.key },
      name.source && { site: name.source },
      frame && { frame: [frames, frame.key] },
    ].filter(Boolean),
  );
  const segments = { order: pick(["pinned", "free", "hole", "size", "address"]), limit: 25 };
  return pick(
    [
      { ask: "sites", ...about, when, group, rows: order },
      { ask: "sites", ...about, when, group, rows: order },
      { ask: "details", ...about, when, choice, search },
      { ...flame, search },
      block && { ...blocks, rows: order },
      block && { ...blocks, rows: rows({ limit: order.limit }) },
      block && { ask: "block", ...about, handle: block.handle, event: block.last_event },
      row && { ask: "stacks", process: about.process, sites: [row.site] },
      subject.has_map && when !== "run" && { ask: "map", ...about, when, ...segments },
      subject.has_timeline && {
        ask: "timeline",
        ...about,
        by: pick(subject.stackings),
        range: overview.range,
      },
    ].filter(Boolean),
  );
}

/** An answer without what the page never reads: unused names, and how frames are numbered. */
function essence(query, answer) {
  if (query.ask === "stacks")
    return answer.stacks[query.sites[0]].frames.map((at) => answer.frames[at]);
  if (query.ask === "flame") return { ...answer, sites: undefined };
  const listed =
    answer?.rows ??
    answer?.parts ??
    answer?.segments?.flatMap((it) => it.pieces.map(({ block }) => block));
  return listed ? { ...answer, names: listed.map(({ site }) => answer.names[site]) } : answer;
}

/** Returns whether the export had the answer. */
async function checkExport(server, page, query) {
  const own = await page.ask(query).catch((error) => error);
  if (own?.constructor.name === "LeftOut") return false;
  if (query.ask === "timeline") query = { ...query, columns: own.totals.length };
  // A list that the export has cut still tells its length, and the page says what is missing.
  const isCut = own?.rows && query.rows && own.rows.length < Math.min(own.count, query.rows.limit);
  const theirs = await server.ask(
    isCut ? { ...query, rows: { ...query.rows, limit: own.rows.length } } : query,
  );
  const plain = (answer) => JSON.parse(JSON.stringify(essence(query, answer)));
  assert.deepEqual(plain(own), plain(theirs), JSON.stringify(query));
  return true;
}

async function agree(context, path) {
  const random = seeded(SEED * 7919 + basename(path).length);
  const pick = (items) => items[Math.floor(random() * items.length)];
  const [whole, page, server] = [report(path), exportOf(path), await serve([path])];
  try {
    const targets = await targetsOf(server, whole);
    const { findings } = await server.ask({ ask: "contents" });
    const words = ({ summary, action }) => [summary, action];
    assert.deepEqual(
      findings.map(({ finding }) => words(finding)),
      whole.findings.slice(0, 20).map(words),
    );
    for (const target of targets.filter(({ pool }) => pool))
      await checkAgainstReport(server, target, pick);
    await checkRange(server, path, targets, random);

    let [asked, answered] = [0, 0];
    for (let count = 0; count < QUESTIONS && targets.length > 0; count++) {
      const query = await question(server, page, pick(targets), pick, random).catch((error) => {
        assert.match(error.message, /were compacted/);
      });
      asked += Number(Boolean(query));
      answered += Number(Boolean(query) && (await checkExport(server, page, query)));
    }
    assert.ok(answered >= asked / 2, `the export answered only ${answered} of ${asked}`);
    context.diagnostic(`the export answered ${answered} of ${asked}, and left the others out`);
  } finally {
    await server.stop();
  }
}

const recordings = {
  "an arena": () =>
    record("arena.fmk", "--", compile("programs/host/training.c"), String(MIB), "spike"),
  "two threads": () =>
    record(
      "churn.fmk",
      "--",
      compile("programs/workloads/churn.c"),
      isFull ? "900000" : "30000",
      "2",
    ),
  "a fork and two pools": () =>
    driven("forks.fmk", "keep 3 churn 3000 pool 4 child 9 leak 6 pool 1 churn 90"),
  "a compacted recording": () =>
    join(ROOT, "crates/floodmark-cli/tests/cli/stored/1.0-folded.fmk.gz"),
  "a snapshot that ran out": () => join(SNAPSHOTS, "stand-in-holes-oom.pickle.gz"),
  "a snapshot with private pools": () => join(SNAPSHOTS, "h200-graphs.pickle.gz"),
  "totals alone": () => join(ROOT, "crates/floodmark-interop/tests/fixtures/grow-dhat.json"),
};
if (isFull) {
  const script = join(ROOT, "programs/training/train_gpt.py");
  recordings["a training run"] = () => record("gpt.fmk", "--", python, script, "--steps", "6");
  // One of DHAT's files counts no bytes, and is refused.
  const all = NEEDS_DATA.skip ? [] : readdirSync(DATA, { recursive: true });
  const files = all.filter((name) => /\/(?!ad-hoc)/.test(name));
  for (const name of files) recordings[name] = () => join(DATA, name);
}
for (const [name, make] of Object.entries(recordings))
  test(`the server, the export and the commands agree on ${name}`, (context) =>
    agree(context, make()));
