import com.google.cloud.bigtable.hbase.BigtableConfiguration;
import java.io.IOException;
import java.util.Objects;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.util.Bytes;

/**
 * Google's HBase adapter against the cluster at BIGTABLE_EMULATOR_HOST.
 *
 * <pre>
 * Scenario tour               uses each feature, and checks every answer
 * Scenario scan [reversed]    prints the table "archive", a row to a line
 * </pre>
 */
final class Scenario {
  static void main(String[] arguments) throws Exception {
    // Without the variable, the adapter would call Google.
    Objects.requireNonNull(
        System.getenv("BIGTABLE_EMULATOR_HOST"), "BIGTABLE_EMULATOR_HOST is not set");
    var settings = BigtableConfiguration.configure("local", "local");
    settings.setBoolean("google.bigtable.auth.null.credential.enable", true);
    settings.setBoolean("google.bigtable.enable.client.side.metrics", false);
    try (var connection = BigtableConfiguration.connect(settings)) {
      switch (String.join(" ", arguments)) {
        case "tour" -> Tour.run(connection);
        case "scan" -> scan(connection, false);
        case "scan reversed" -> scan(connection, true);
        default -> throw new IllegalArgumentException("usage: Scenario tour | scan [reversed]");
      }
    }
  }

  private static void scan(Connection connection, boolean reversed) throws IOException {
    try (var table = connection.getTable(TableName.valueOf("archive"));
        var rows = table.getScanner(new Scan().setReversed(reversed))) {
      for (var row : rows) {
        IO.println(Bytes.toString(row.getRow()) + " " + Bytes.toString(row.value()));
      }
    }
  }
}
