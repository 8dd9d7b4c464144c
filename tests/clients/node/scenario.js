// Google's Node client against the cluster at BIGTABLE_EMULATOR_HOST.
//
//   node scenario.js tour    uses each feature, and checks every answer
//   node scenario.js scan    prints the table "archive", a row to a line

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { pipeline } from "node:stream/promises";
import { Bigtable } from "@google-cloud/bigtable";

const ROWS = [...Array(1000).keys()];
const NOT_FOUND = 5;

const key = (n) => `row${String(n).padStart(4, "0")}`;
const parityOf = (n) => (n % 2 ? "odd" : "even");
const number = (n) => `${key(n)} data:n@1000=${n}`;
const parity = (n) => `${key(n)} data:parity@2000=${parityOf(n)}`;
const written = (rows) => rows.flatMap((n) => [number(n), parity(n)]);

/** Lists cells as "key family:qualifier@timestamp=value". */
async function read(table, options) {
  const [rows] = await table.getRows(options);
  return rows.flatMap(({ id, data }) =>
    Object.entries(data).flatMap(([family, columns]) =>
      Object.entries(columns).flatMap(([qualifier, cells]) =>
        cells.map(({ timestamp, value }) => `${id} ${family}:${qualifier}@${timestamp}=${value}`),
      ),
    ),
  );
}

async function schema(instance, table) {
  const splits = [250, 500, 750].map(key);
  await table.create({
    splits: splits.map((split) => Buffer.from(split)),
    families: [{ name: "data", rule: { versions: 5 } }, "scratch"],
  });
  const recent = { age: { seconds: 86400 }, versions: 1, union: true };
  await table.createFamily("stats", { rule: recent });
  await table.family("data").setMetadata({ rule: { versions: 2 } });
  await table.family("scratch").delete();
  // Only the generated admin client can make an aggregate family.
  const inputType = { int64Type: { encoding: { bigEndianBytes: {} } } };
  const valueType = { aggregateType: { inputType, sum: {} } };
  const admin = instance.bigtable.admin.getTableAdminClient();
  const modifications = [{ id: "totals", create: { valueType } }];
  await admin.modifyColumnFamilies({ name: table.name, modifications });
  await admin.close();

  const [{ columnFamilies }] = await table.getMetadata();
  assert.deepEqual(Object.keys(columnFamilies).toSorted(), ["data", "stats", "totals"]);
  assert.equal(columnFamilies.data.gcRule.maxNumVersions, 2);
  const [age, count] = columnFamilies.stats.gcRule.union.rules;
  assert.deepEqual([age.maxAge.seconds, count.maxNumVersions], ["86400", 1]);
  assert.equal(columnFamilies.totals.valueType.aggregateType.aggregator, "sum");
  const [tables] = await instance.getTables();
  assert.deepEqual(
    tables.map(({ id }) => id),
    ["sensors"],
  );
  const [samples] = await table.sampleRowKeys();
  assert.deepEqual(
    samples.map((sample) => String(sample.key)),
    [...splits, ""],
  );
}

async function bulkWrites(table) {
  const columns = (n) => ({
    n: { value: String(n), timestamp: 1000 },
    parity: { value: parityOf(n), timestamp: 2000 },
  });
  await table.insert(ROWS.map((n) => ({ key: key(n), data: { data: columns(n) } })));
  assert.deepEqual(await read(table), written(ROWS));
  assert.deepEqual(await read(table, { keys: [key(900), "absent", key(3)] }), written([3, 900]));
}

async function filters(table) {
  const filtered = (filter) => read(table, { start: key(248), end: key(251), filter });
  const odd = [{ column: "parity" }, { value: "odd" }];
  assert.deepEqual(await filtered({ row: /.*[09]/ }), written([249, 250]));
  const condition = { test: odd, pass: { column: "n" } };
  assert.deepEqual(await filtered({ condition }), [number(249), number(251)]);
  const interleave = [[{ value: { start: "250", end: "250" } }], odd];
  assert.deepEqual(await filtered({ interleave }), [parity(249), number(250), parity(251)]);
  const time = { start: new Date(1), end: new Date(2) };
  assert.deepEqual(await filtered({ time }), [248, 249, 250, 251].map(number));
}

async function versions(table) {
  for (const [n, value] of ["a", "b", "c"].entries()) {
    await table.row("versions").save({ data: { v: { value, timestamp: 1000 * (n + 1) } } });
  }
  const expected = ["versions data:v@3000=c", "versions data:v@2000=b"];
  assert.deepEqual(await read(table, { keys: ["versions"] }), expected);
}

async function counters(table) {
  const row = table.row("counters");
  for (const { amount, total, trail } of [
    { amount: 5, total: 5, trail: "x" },
    { amount: -7, total: -2, trail: "xx" },
  ]) {
    const [count] = await row.increment("stats:count", amount);
    assert.equal(count, total);
    await row.createRules([{ column: "stats:trail", append: "x" }]);
    const addToCell = {
      familyName: "totals",
      columnQualifier: { rawValue: Buffer.from("sum") },
      timestamp: { rawTimestampMicros: 1000 },
      input: { intValue: amount },
    };
    const entry = { rowKey: Buffer.from(row.id), mutations: [{ addToCell }] };
    await table.mutate([entry], { rawMutation: true });

    const [{ data }] = await row.get();
    assert.deepEqual([data.stats.trail[0].value, data.totals.sum[0].value], [trail, total]);
  }
}

async function conditionalWrites(table) {
  async function claim(value) {
    const set = (column) => [
      { method: "insert", data: { data: { [column]: { value, timestamp: 1000 } } } },
    ];
    const branches = { onMatch: set("waiting"), onNoMatch: set("owner") };
    const [taken] = await table.row("lock").filter({ column: "owner" }, branches);
    return taken;
  }
  assert.deepEqual([await claim("ada"), await claim("bob")], [false, true]);
  const expected = ["lock data:owner@1000=ada", "lock data:waiting@1000=bob"];
  assert.deepEqual(await read(table, { keys: ["lock"] }), expected);
}

async function largeRows(table) {
  const blob = randomBytes(6 << 20);
  await table.row("large").save({ data: { blob } });
  const [row] = await table.row("large").get({ decode: false });
  assert.ok(blob.equals(row.data.data.blob[0].value));
}

async function backups(instance, table) {
  const expireTime = new Date(Date.now() + 86400_000);
  const [, creation] = await table.createBackup("nightly", { expireTime });
  await creation.promise();
  await table.deleteRows("row");
  assert.deepEqual(await read(table, { prefix: "row" }), []);

  const [[backup, ...others]] = await instance.getBackups();
  assert.deepEqual([backup.id, others], ["nightly", []]);
  assert.deepEqual([backup.metadata.sourceTable, backup.metadata.state], [table.name, "READY"]);
  assert.equal(backup.expireDate.getTime(), expireTime.getTime());

  const [restored, restoration] = await backup.restore("restored");
  await restoration.promise();
  assert.deepEqual(await read(restored, { prefix: "row" }), written(ROWS));
  await backup.delete();
  await restored.delete();
  await assert.rejects(read(restored), { code: NOT_FOUND });
}

async function tour(instance) {
  const table = instance.table("sensors");
  await schema(instance, table);
  await bulkWrites(table);
  await filters(table);
  await versions(table);
  await counters(table);
  await conditionalWrites(table);
  await largeRows(table);
  await backups(instance, table);
}

async function scan(instance) {
  async function* lines(rows) {
    for await (const { id, data } of rows) yield `${id} ${data.data.text[0].value}\n`;
  }
  await pipeline(instance.table("archive").createReadStream(), lines, process.stdout);
}

assert.ok(process.env.BIGTABLE_EMULATOR_HOST, "BIGTABLE_EMULATOR_HOST is not set");
// Even with that set, this client would export metrics and look for a metadata server.
process.env.METADATA_SERVER_DETECTION = "none";
const bigtable = new Bigtable({ projectId: "local", metricsEnabled: false });
await { tour, scan }[process.argv[2]](bigtable.instance("local"));
await bigtable.close();
