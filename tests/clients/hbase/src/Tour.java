import static org.apache.hadoop.hbase.util.Bytes.toBytes;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.Append;
import org.apache.hadoop.hbase.client.BigtableAsyncConnection;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptor;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.SnapshotDescription;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.filter.BinaryComparator;
import org.apache.hadoop.hbase.filter.ColumnPrefixFilter;
import org.apache.hadoop.hbase.filter.Filter;
import org.apache.hadoop.hbase.filter.FilterList;
import org.apache.hadoop.hbase.filter.RegexStringComparator;
import org.apache.hadoop.hbase.filter.RowFilter;
import org.apache.hadoop.hbase.filter.SingleColumnValueFilter;
import org.apache.hadoop.hbase.filter.ValueFilter;
import org.apache.hadoop.hbase.filter.WhileMatchFilter;
import org.apache.hadoop.hbase.util.Bytes;

/** Uses each feature of the adapter, and checks every answer. */
record Tour(Connection connection, Admin admin, Table table) {
  private static final TableName SENSORS = TableName.valueOf("sensors");
  private static final byte[] DATA = toBytes("data");
  private static final byte[] STATS = toBytes("stats");
  private static final List<Integer> ROWS = IntStream.range(0, 1000).boxed().toList();

  static void run(Connection connection) throws IOException {
    try (var admin = connection.getAdmin();
        var table = connection.getTable(SENSORS)) {
      var tour = new Tour(connection, admin, table);
      tour.schema();
      tour.bulkWrites();
      tour.filters();
      tour.reverseScans();
      tour.versions();
      tour.counters();
      tour.conditionalWrites();
      tour.largeRows();
      tour.snapshots();
    }
  }

  private void schema() throws IOException {
    byte[][] splits = {key(250), key(500), key(750)};
    var families = List.of(family("data", 5), family("scratch", 1));
    admin.createTable(
        TableDescriptorBuilder.newBuilder(SENSORS).setColumnFamilies(families).build(), splits);
    admin.addColumnFamily(SENSORS, family("stats", 1));
    admin.modifyColumnFamily(SENSORS, family("data", 2));
    admin.deleteColumnFamily(SENSORS, toBytes("scratch"));

    var versions =
        Arrays.stream(admin.getDescriptor(SENSORS).getColumnFamilies())
            .collect(
                Collectors.toMap(each -> each.getNameAsString(), each -> each.getMaxVersions()));
    expect(versions, Map.of("data", 2, "stats", 1));
    expect(List.of(admin.listTableNames()), List.of(SENSORS));
    try (var regions = connection.getRegionLocator(SENSORS)) {
      expect(regions.getStartKeys(), new byte[][] {{}, key(250), key(500), key(750)});
    }
  }

  private void bulkWrites() throws IOException {
    try (var mutator = connection.getBufferedMutator(SENSORS)) {
      for (int n : ROWS) {
        mutator.mutate(
            new Put(key(n))
                .addColumn(DATA, toBytes("n"), 1, toBytes(Integer.toString(n)))
                .addColumn(DATA, toBytes("parity"), 2, toBytes(parityOf(n))));
      }
    }
    expect(read(table, new Scan()), written(ROWS));
    var gets = List.of(new Get(key(900)), new Get(toBytes("absent")), new Get(key(3)));
    expect(cells(List.of(table.get(gets))), written(List.of(900, 3)));
  }

  private void filters() throws IOException {
    var ending = new RowFilter(CompareOperator.EQUAL, new RegexStringComparator("[09]$"));
    expect(filtered(ending), written(List.of(249, 250)));
    var odd =
        new SingleColumnValueFilter(DATA, toBytes("parity"), CompareOperator.EQUAL, toBytes("odd"));
    expect(
        filtered(new FilterList(odd, new ColumnPrefixFilter(toBytes("n")))),
        List.of(number(249), number(251)));
    // The adapter builds this one from labels and sinks.
    var other = new ValueFilter(CompareOperator.NOT_EQUAL, new BinaryComparator(toBytes("250")));
    expect(filtered(new WhileMatchFilter(other)), written(List.of(248, 249)));
  }

  private List<String> filtered(Filter filter) throws IOException {
    return read(table, new Scan().withStartRow(key(248)).withStopRow(key(252)).setFilter(filter));
  }

  private void reverseScans() throws IOException {
    expect(read(table, new Scan().setReversed(true)), written(ROWS.reversed()));
    var below = new Scan().setReversed(true).withStartRow(key(501)).setLimit(3);
    expect(read(table, below), written(List.of(501, 500, 499)));
  }

  private void versions() throws IOException {
    var row = toBytes("versions");
    var column = toBytes("v");
    table.put(
        new Put(row)
            .addColumn(DATA, column, 1, toBytes("a"))
            .addColumn(DATA, column, 2, toBytes("b"))
            .addColumn(DATA, column, 3, toBytes("c")));
    expect(
        cells(List.of(table.get(new Get(row).readAllVersions()))),
        List.of("versions data:v@3=c", "versions data:v@2=b"));
    table.delete(new Delete(row).addColumns(DATA, column));
    expect(table.exists(new Get(row)), false);
  }

  private void counters() throws IOException {
    var row = toBytes("counters");
    expect(table.incrementColumnValue(row, STATS, toBytes("count"), 5), 5L);
    expect(table.incrementColumnValue(row, STATS, toBytes("count"), -7), -2L);
    var append = new Append(row).addColumn(STATS, toBytes("trail"), toBytes("x"));
    expect(table.append(append).value(), toBytes("x"));
    expect(table.append(append).value(), toBytes("xx"));
  }

  private void conditionalWrites() throws IOException {
    expect(claim("ada"), true);
    expect(claim("bob"), false);
    expect(table.get(new Get(toBytes("lock"))).value(), toBytes("ada"));
  }

  @SuppressWarnings("deprecation") // The adapter lacks the newer checkAndMutate.
  private boolean claim(String name) throws IOException {
    var put = new Put(toBytes("lock")).addColumn(DATA, toBytes("owner"), toBytes(name));
    var check = table.checkAndMutate(put.getRow(), DATA).qualifier(toBytes("owner"));
    return check.ifNotExists().thenPut(put);
  }

  private void largeRows() throws IOException {
    var value = new byte[6 << 20];
    new Random(0).nextBytes(value);
    table.put(new Put(toBytes("large")).addColumn(DATA, toBytes("blob"), value));
    expect(table.get(new Get(toBytes("large"))).value(), value);
  }

  private void snapshots() throws IOException {
    admin.snapshot("nightly", SENSORS);
    table.delete(ROWS.stream().map(n -> new Delete(key(n))).collect(Collectors.toList()));
    var rows = new Scan().withStartRow(toBytes("row")).withStopRow(toBytes("rox"));
    expect(read(table, rows), List.of());
    // Only the adapter's asynchronous admin lists snapshots.
    try (var other = new BigtableAsyncConnection(connection.getConfiguration())) {
      var snapshots = other.getAdmin().listSnapshots().join();
      expect(snapshots.stream().map(SnapshotDescription::getName).toList(), List.of("nightly"));
    }

    var restored = TableName.valueOf("restored");
    admin.cloneSnapshot("nightly", restored);
    try (var copy = connection.getTable(restored)) {
      expect(read(copy, rows), written(ROWS));
    }
    admin.deleteSnapshot("nightly");
    admin.deleteTable(restored);
    expect(admin.tableExists(restored), false);
  }

  private static List<String> read(Table table, Scan scan) throws IOException {
    try (var rows = table.getScanner(scan)) {
      return cells(rows);
    }
  }

  /** Lists cells as "key family:qualifier@timestamp=value". */
  private static List<String> cells(Iterable<Result> rows) {
    var cells = new ArrayList<String>();
    for (var row : rows) {
      for (var cell : Objects.requireNonNullElse(row.listCells(), List.<Cell>of())) {
        cells.add(
            "%s %s:%s@%d=%s"
                .formatted(
                    Bytes.toString(row.getRow()),
                    Bytes.toString(CellUtil.cloneFamily(cell)),
                    Bytes.toString(CellUtil.cloneQualifier(cell)),
                    cell.getTimestamp(),
                    Bytes.toString(CellUtil.cloneValue(cell))));
      }
    }
    return cells;
  }

  private static ColumnFamilyDescriptor family(String name, int versions) {
    return ColumnFamilyDescriptorBuilder.newBuilder(toBytes(name)).setMaxVersions(versions).build();
  }

  private static byte[] key(int n) {
    return toBytes("row%04d".formatted(n));
  }

  private static String parityOf(int n) {
    return n % 2 == 0 ? "even" : "odd";
  }

  private static String number(int n) {
    return "row%04d data:n@1=%d".formatted(n, n);
  }

  private static String parity(int n) {
    return "row%04d data:parity@2=%s".formatted(n, parityOf(n));
  }

  private static List<String> written(List<Integer> rows) {
    return rows.stream().flatMap(n -> Stream.of(number(n), parity(n))).toList();
  }

  private static <T> void expect(T actual, T expected) {
    if (!Objects.deepEquals(actual, expected)) {
      throw new AssertionError("got %.500s, expected %.500s".formatted(actual, expected));
    }
  }
}
