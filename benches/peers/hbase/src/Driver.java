import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.LongBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.LongStream;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.AsyncAdmin;
import org.apache.hadoop.hbase.client.AsyncConnection;
import org.apache.hadoop.hbase.client.AsyncTable;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.CompactionState;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.util.Bytes;

/**
 * Makes the calls that ostraca-bench has written down, with HBase's asynchronous client, and checks
 * what they read. It takes one order a line, and answers each with "done" and any figures.
 */
public final class Driver {
  private static final TableName TABLE = TableName.valueOf("bench");
  private static final byte[] FAMILY = {'f'};
  private static final int BLOCK_BYTES = 8 << 10;

  private record Data(long rows, int columns, int versions, int valueBytes, boolean compressible) {}

  private record Call(int kind, long[] numbers) {}

  private final AsyncAdmin admin;
  private final AsyncTable<?> table;
  private Data data;

  private Driver(AsyncConnection connection) {
    admin = connection.getAdmin();
    table = connection.getTable(TABLE);
  }

  public static void main(String[] arguments) {
    try {
      var driver = new Driver(connect());
      var orders = new BufferedReader(new InputStreamReader(System.in));
      for (String order; (order = orders.readLine()) != null; ) {
        System.out.println("done " + driver.obey(order.split(" ")));
      }
      System.exit(0);
    } catch (Exception failure) {
      fail(failure);
    }
  }

  private static void fail(Throwable failure) {
    failure.printStackTrace();
    System.exit(1);
  }

  /** The server is starting meanwhile. */
  private static AsyncConnection connect() throws InterruptedException {
    for (int tries = 1; ; tries++) {
      try {
        var connection = ConnectionFactory.createAsyncConnection(HBaseConfiguration.create()).join();
        connection.getAdmin().listNamespaces().join();
        return connection;
      } catch (RuntimeException failure) {
        if (tries == 60) {
          throw failure;
        }
        Thread.sleep(1000);
      }
    }
  }

  private String obey(String[] words) throws Exception {
    switch (words[0]) {
      case "create" -> create(words);
      case "flush" -> {
        // Flushing the table instead can hang, if a region is being split.
        for (var server : admin.getRegionServers().join()) {
          admin.flushRegionServer(server).join();
        }
        while (admin.getCompactionState(TABLE).join() != CompactionState.NONE) {
          Thread.sleep(200);
        }
      }
      case "drop" -> admin.disableTable(TABLE).thenCompose(done -> admin.deleteTable(TABLE)).join();
      default -> {
        return run(number(words[1]), number(words[2]), number(words[3]) * 1_000_000L);
      }
    }
    return "";
  }

  private static int number(String word) {
    return Integer.parseInt(word);
  }

  private void create(String[] words) {
    boolean compressible = Boolean.parseBoolean(words[5]);
    data = new Data(number(words[1]), number(words[2]), number(words[3]), number(words[4]), compressible);
    var family =
        ColumnFamilyDescriptorBuilder.newBuilder(FAMILY)
            .setMaxVersions(data.versions)
            .setBlocksize(BLOCK_BYTES)
            .setInMemory(Boolean.parseBoolean(words[6]));
    admin.createTable(TableDescriptorBuilder.newBuilder(TABLE).setColumnFamily(family.build()).build()).join();
  }

  private static List<Call> readCalls() throws Exception {
    byte[] bytes = Files.readAllBytes(Path.of(System.getProperty("bench.folder"), "calls"));
    var calls = new ArrayList<Call>();
    for (LongBuffer plan = ByteBuffer.wrap(bytes).asLongBuffer(); plan.hasRemaining(); ) {
      var call = new Call((int) plan.get(), new long[(int) plan.get()]);
      plan.get(call.numbers);
      calls.add(call);
    }
    return calls;
  }

  /** Returns the calls made, their rows, the seconds taken, and the p50 and p99 in milliseconds. */
  private String run(int inFlight, int rate, long limitNanos) throws Exception {
    List<Call> calls = readCalls();
    var free = new Semaphore(inFlight);
    long[] nanos = new long[calls.size()];
    long started = System.nanoTime();
    long rows = 0;
    int made = 0;
    for (; made < calls.size() && System.nanoTime() - started < limitNanos; made++) {
      long due = rate == 0 ? started : started + made * 1_000_000_000L / rate;
      boolean isLate = rate != 0 && free.availablePermits() == 0 && due < System.nanoTime();
      LockSupport.parkNanos(due - System.nanoTime());
      free.acquire();
      Call call = calls.get(made);
      long sent = isLate ? due : System.nanoTime();
      int at = made;
      rows += call.kind < 2 ? call.numbers.length : call.kind == 2 ? call.numbers[1] - call.numbers[0] : 1;
      make(call)
          .whenComplete(
              (answer, failure) -> {
                if (failure != null) {
                  fail(failure);
                }
                nanos[at] = System.nanoTime() - sent;
                free.release();
              });
    }
    free.acquire(inFlight);
    double seconds = (System.nanoTime() - started) / 1e9;
    Arrays.sort(nanos, 0, made);
    return made + " " + rows + " " + seconds + " " + nanos[made / 2] / 1e6 + " " + nanos[(int) (made * 0.99)] / 1e6;
  }

  private CompletableFuture<?> make(Call call) {
    long[] numbers = call.numbers;
    return switch (call.kind) {
      case 0 -> numbers.length == 1 ? get(numbers[0]) : getAll(numbers);
      case 1 ->
          numbers.length == 1
              ? table.put(row(numbers[0]))
              : table.putAll(Arrays.stream(numbers).mapToObj(this::row).toList());
      case 2 -> scan(numbers[0], numbers[1]);
      case 3 -> update(numbers[0], (int) numbers[1]);
      default -> get(numbers[0]).thenCompose(read -> update(numbers[0], (int) numbers[1]));
    };
  }

  private CompletableFuture<?> get(long row) {
    return table.get(new Get(key(row))).thenAccept(found -> check(row, found));
  }

  private CompletableFuture<?> getAll(long[] rows) {
    List<Get> gets = Arrays.stream(rows).mapToObj(row -> new Get(key(row))).toList();
    return table.getAll(gets).thenAccept(found -> Arrays.stream(rows).forEach(new Checker(found)::next));
  }

  private CompletableFuture<?> scan(long start, long end) {
    var scan = new Scan().withStartRow(key(start)).withStopRow(key(end)).setLimit((int) (end - start));
    return table
        .scanAll(scan.setReadType(Scan.ReadType.PREAD))
        .thenAccept(found -> LongStream.range(start, end).forEach(new Checker(found)::next));
  }

  private CompletableFuture<?> update(long row, int column) {
    return table.put(new Put(key(row)).addColumn(FAMILY, Bytes.toBytes((short) column), 1000, value(row, column)));
  }

  private Put row(long row) {
    var put = new Put(key(row));
    for (int column = 0; column < data.columns; column++) {
      for (int version = 1; version <= data.versions; version++) {
        put.addColumn(FAMILY, Bytes.toBytes((short) column), version * 1000L, value(row, column));
      }
    }
    return put;
  }

  private static byte[] key(long row) {
    byte[] digits = new byte[16];
    for (int at = digits.length - 1; at >= 0; at--, row /= 10) {
      digits[at] = (byte) ('0' + row % 10);
    }
    return digits;
  }

  private byte[] value(long row, int column) {
    byte[] value = new byte[data.valueBytes];
    new SplittableRandom(row * data.columns + column).nextBytes(value);
    for (int part = value.length / 4, at = part; data.compressible && at < value.length; at += part) {
      System.arraycopy(value, 0, value, at, part);
    }
    return value;
  }

  private void check(long row, Result found) {
    if (found.isEmpty() && row >= data.rows) {
      return;
    }
    Cell[] cells = found.rawCells();
    boolean isRight = found.size() == data.columns && CellUtil.matchingRows(cells[0], key(row));
    for (int column = 0; isRight && column < data.columns; column++) {
      isRight = CellUtil.matchingValue(cells[column], value(row, column));
    }
    if (!isRight) {
      throw new IllegalStateException("row " + row + " is wrong");
    }
  }

  /** Checks the rows of one answer, in order. */
  private final class Checker {
    private final Iterator<Result> found;

    Checker(List<Result> results) {
      found = results.iterator();
    }

    void next(long row) {
      check(row, found.next());
    }
  }
}
