import com.google.cloud.bigtable.admin.v2.BigtableTableAdminClient;
import com.google.cloud.bigtable.data.v2.BigtableDataClient;
import com.google.cloud.bigtable.data.v2.models.Query;
import com.google.cloud.bigtable.data.v2.models.TableId;
import java.util.Objects;

/**
 * Google's Java client against the cluster at BIGTABLE_EMULATOR_HOST.
 *
 * <pre>
 * Scenario tour               uses each feature, and checks every answer
 * Scenario scan [reversed]    prints the table "archive", a row to a line
 * </pre>
 */
final class Scenario {
  static void main(String[] arguments) throws Exception {
    // Without the variable, the client would look for credentials and call Google.
    Objects.requireNonNull(
        System.getenv("BIGTABLE_EMULATOR_HOST"), "BIGTABLE_EMULATOR_HOST is not set");
    try (var data = BigtableDataClient.create("local", "local")) {
      switch (String.join(" ", arguments)) {
        case "tour" -> {
          try (var admin = BigtableTableAdminClient.create("local", "local")) {
            new Tour(admin, data).run();
          }
        }
        case "scan" -> scan(data, false);
        case "scan reversed" -> scan(data, true);
        default -> throw new IllegalArgumentException("usage: Scenario tour | scan [reversed]");
      }
    }
  }

  private static void scan(BigtableDataClient data, boolean reversed) {
    for (var row : data.readRows(Query.create(TableId.of("archive")).reversed(reversed))) {
      var text = row.getCells().getFirst().getValue();
      IO.println(row.getKey().toStringUtf8() + " " + text.toStringUtf8());
    }
  }
}
