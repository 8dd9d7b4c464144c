import static com.google.cloud.bigtable.admin.v2.models.GCRules.GCRULES;
import static com.google.cloud.bigtable.data.v2.models.Filters.FILTERS;

import com.google.cloud.bigtable.admin.v2.BigtableTableAdminClient;
import com.google.cloud.bigtable.admin.v2.models.Backup;
import com.google.cloud.bigtable.admin.v2.models.ColumnFamily;
import com.google.cloud.bigtable.admin.v2.models.CreateBackupRequest;
import com.google.cloud.bigtable.admin.v2.models.CreateTableRequest;
import com.google.cloud.bigtable.admin.v2.models.ModifyColumnFamiliesRequest;
import com.google.cloud.bigtable.admin.v2.models.RestoreTableRequest;
import com.google.cloud.bigtable.admin.v2.models.Type;
import com.google.cloud.bigtable.data.v2.BigtableDataClient;
import com.google.cloud.bigtable.data.v2.models.ConditionalRowMutation;
import com.google.cloud.bigtable.data.v2.models.Filters.Filter;
import com.google.cloud.bigtable.data.v2.models.Mutation;
import com.google.cloud.bigtable.data.v2.models.Query;
import com.google.cloud.bigtable.data.v2.models.ReadModifyWriteRow;
import com.google.cloud.bigtable.data.v2.models.RowCell;
import com.google.cloud.bigtable.data.v2.models.RowMutation;
import com.google.cloud.bigtable.data.v2.models.RowMutationEntry;
import com.google.cloud.bigtable.data.v2.models.TableId;
import com.google.protobuf.ByteString;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.threeten.bp.Duration;
import org.threeten.bp.Instant;

/** Uses each feature of the client, and checks every answer. */
record Tour(BigtableTableAdminClient admin, BigtableDataClient data) {
  private static final TableId SENSORS = TableId.of("sensors");
  private static final List<Integer> ROWS = IntStream.range(0, 1000).boxed().toList();

  void run() throws Exception {
    schema();
    bulkWrites();
    filters();
    reverseScans();
    versions();
    counters();
    conditionalWrites();
    largeRows();
    backups();
  }

  private void schema() {
    var create =
        CreateTableRequest.of("sensors")
            .addFamily("data", GCRULES.maxVersions(5))
            .addFamily("scratch")
            .addFamily("totals", Type.int64Sum());
    List.of(250, 500, 750).forEach(n -> create.addSplit(ByteString.copyFromUtf8(key(n))));
    expect(admin.exists("sensors"), false);
    admin.createTable(create);
    var recent =
        GCRULES.union().rule(GCRULES.maxAge(Duration.ofDays(1))).rule(GCRULES.maxVersions(1));
    admin.modifyFamilies(
        ModifyColumnFamiliesRequest.of("sensors")
            .addFamily("stats", recent)
            .updateFamily("data", GCRULES.maxVersions(2))
            .dropFamily("scratch"));

    var families =
        admin.getTable("sensors").getColumnFamilies().stream()
            .collect(Collectors.toMap(ColumnFamily::getId, family -> family));
    expect(families.keySet(), Set.of("data", "stats", "totals"));
    expect(families.get("data").getGCRule(), GCRULES.maxVersions(2));
    expect(families.get("stats").getGCRule(), recent);
    expect(families.get("totals").getValueType(), Type.int64Sum());
    expect(admin.listTables(), List.of("sensors"));
    var samples = data.sampleRowKeys(SENSORS).stream().map(each -> each.getKey().toStringUtf8());
    expect(samples.toList(), List.of(key(250), key(500), key(750), ""));
  }

  private void bulkWrites() throws InterruptedException {
    var batcher = data.newBulkMutationBatcher(SENSORS);
    for (int n : ROWS) {
      batcher.add(
          RowMutationEntry.create(key(n))
              .setCell("data", "n", 1000, Integer.toString(n))
              .setCell("data", "parity", 2000, parityOf(n)));
    }
    batcher.close(); // throws if any entry failed
    expect(read(Query.create(SENSORS)), written(ROWS));
    var chosen = Query.create(SENSORS).rowKey(key(900)).rowKey("absent").rowKey(key(3));
    expect(read(chosen), written(List.of(3, 900)));
  }

  private void filters() {
    var odd =
        FILTERS
            .chain()
            .filter(FILTERS.qualifier().exactMatch("parity"))
            .filter(FILTERS.value().exactMatch("odd"));
    expect(filtered(FILTERS.key().regex(".*[09]")), written(List.of(249, 250)));
    expect(
        filtered(FILTERS.condition(odd).then(FILTERS.qualifier().exactMatch("n"))),
        List.of(number(249), number(251)));
    var range = FILTERS.value().range().startClosed("250").endOpen("251");
    expect(
        filtered(FILTERS.interleave().filter(range).filter(odd)),
        List.of(parity(249), number(250), parity(251)));
    expect(
        filtered(FILTERS.timestamp().range().endOpen(2000L)),
        List.of(number(248), number(249), number(250), number(251)));
  }

  private List<String> filtered(Filter filter) {
    return read(Query.create(SENSORS).range(key(248), key(252)).filter(filter));
  }

  private void reverseScans() {
    expect(read(Query.create(SENSORS).reversed(true)), written(ROWS.reversed()));
    var below = Query.create(SENSORS).range(key(0), key(502)).reversed(true).limit(3);
    expect(read(below), written(List.of(501, 500, 499)));
  }

  private void versions() {
    Map.of(1000L, "a", 2000L, "b", 3000L, "c")
        .forEach(
            (timestamp, value) ->
                data.mutateRow(
                    RowMutation.create(SENSORS, "versions")
                        .setCell("data", "v", timestamp, value)));
    expect(
        read(Query.create(SENSORS).rowKey("versions")),
        List.of("versions data:v@3000=c", "versions data:v@2000=b"));
  }

  private void counters() {
    record Step(long amount, long total, String trail) {}
    for (var step : List.of(new Step(5, 5, "x"), new Step(-7, -2, "xx"))) {
      var row =
          data.readModifyWriteRow(
              ReadModifyWriteRow.create(SENSORS, "counters")
                  .increment("stats", "count", step.amount())
                  .append("stats", "trail", "x"));
      expect(int64(row.getCells("stats", "count").getFirst()), step.total());
      expect(row.getCells("stats", "trail").getFirst().getValue().toStringUtf8(), step.trail());

      data.mutateRow(
          RowMutation.create(SENSORS, "counters").addToCell("totals", "sum", 1000, step.amount()));
      expect(int64(data.readRow(SENSORS, "counters").getCells("totals").getFirst()), step.total());
    }
    var sum = data.readRow(SENSORS, "counters").getCells("totals").getFirst();
    data.mutateRow(
        RowMutation.create(SENSORS, "counters")
            .mergeToCell("totals", sum.getQualifier(), 1000, sum.getValue()));
    expect(int64(data.readRow(SENSORS, "counters").getCells("totals").getFirst()), -4L);
  }

  private void conditionalWrites() {
    expect(claim("ada"), false);
    expect(claim("bob"), true);
    expect(
        read(Query.create(SENSORS).rowKey("lock")),
        List.of("lock data:owner@1000=ada", "lock data:waiting@1000=bob"));
  }

  private boolean claim(String name) {
    return data.checkAndMutateRow(
        ConditionalRowMutation.create(SENSORS, "lock")
            .condition(FILTERS.qualifier().exactMatch("owner"))
            .then(Mutation.create().setCell("data", "waiting", 1000, name))
            .otherwise(Mutation.create().setCell("data", "owner", 1000, name)));
  }

  private void largeRows() {
    var bytes = new byte[6 << 20];
    new Random(0).nextBytes(bytes);
    var value = ByteString.copyFrom(bytes);
    data.mutateRow(
        RowMutation.create(SENSORS, "large")
            .setCell("data", ByteString.copyFromUtf8("blob"), value));
    expect(data.readRow(SENSORS, "large").getCells().getFirst().getValue(), value);
  }

  private void backups() throws Exception {
    var cluster = admin.getEncryptionInfo("sensors").keySet().iterator().next();
    var expiry = Instant.now().plus(Duration.ofDays(1));
    admin.createBackup(
        CreateBackupRequest.of(cluster, "nightly")
            .setSourceTableId("sensors")
            .setExpireTime(expiry));
    admin.dropRowRange("sensors", "row");
    expect(read(Query.create(SENSORS).prefix("row")), List.of());

    expect(admin.listBackups(cluster), List.of("nightly"));
    var backup = admin.getBackup(cluster, "nightly");
    expect(backup.getSourceTableId(), "sensors");
    expect(backup.getState(), Backup.State.READY);
    expect(backup.getExpireTime(), expiry);

    admin.restoreTable(RestoreTableRequest.of(cluster, "nightly").setTableId("restored"));
    expect(read(Query.create(TableId.of("restored")).prefix("row")), written(ROWS));
    admin.deleteBackup(cluster, "nightly");
    admin.deleteTable("restored");
    expect(admin.exists("restored"), false);
  }

  /** Lists cells as "key family:qualifier@timestamp=value". */
  private List<String> read(Query query) {
    var cells = new ArrayList<String>();
    for (var row : data.readRows(query)) {
      for (var cell : row.getCells()) {
        cells.add(
            "%s %s:%s@%d=%s"
                .formatted(
                    row.getKey().toStringUtf8(),
                    cell.getFamily(),
                    cell.getQualifier().toStringUtf8(),
                    cell.getTimestamp(),
                    cell.getValue().toStringUtf8()));
      }
    }
    return cells;
  }

  private static String key(int n) {
    return "row%04d".formatted(n);
  }

  private static String parityOf(int n) {
    return n % 2 == 0 ? "even" : "odd";
  }

  private static String number(int n) {
    return key(n) + " data:n@1000=" + n;
  }

  private static String parity(int n) {
    return key(n) + " data:parity@2000=" + parityOf(n);
  }

  private static List<String> written(List<Integer> rows) {
    return rows.stream().flatMap(n -> Stream.of(number(n), parity(n))).toList();
  }

  private static long int64(RowCell cell) {
    return cell.getValue().asReadOnlyByteBuffer().getLong();
  }

  private static <T> void expect(T actual, T expected) {
    if (!expected.equals(actual)) {
      throw new AssertionError("got %.500s, expected %.500s".formatted(actual, expected));
    }
  }
}
