import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.jdbc.JdbcCatalog;

/** Expires all that it can, with whichever Iceberg is on the class path. Arguments: warehouse table... */
public class OldExpiry {
  public static void main(String[] arguments) {
    JdbcCatalog catalog = new JdbcCatalog();
    catalog.setConf(new Configuration());
    catalog.initialize("local", Map.of("uri", "jdbc:sqlite:" + arguments[0] + "/catalog.db", "warehouse", arguments[0]));
    for (int i = 1; i < arguments.length; i++) {
      catalog.loadTable(TableIdentifier.parse(arguments[i])).expireSnapshots().expireOlderThan(Long.MAX_VALUE).commit();
    }
    System.exit(0);
  }
}
