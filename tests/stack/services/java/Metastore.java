import java.io.FileReader;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.hadoop.hive.metastore.HiveMetaStore.HMSHandler;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.TSetIpAddressProcessor;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/** Usage: HOST PORT SETTINGS_FILE. Hive's own main() can only listen on every interface. */
public class Metastore {
  public static void main(String[] args) throws Exception {
    var settings = new Properties();
    settings.load(new FileReader(args[2]));
    var conf = new HiveConf(HMSHandler.class);
    settings.forEach((key, value) -> conf.set((String) key, (String) value));
    // The code that reaches the lock tables builds a HiveConf of its own, which reads these.
    System.getProperties().putAll(settings);

    var handler = RetryingHMSHandler.getProxy(conf, new HMSHandler("stack", conf, false), false);
    createLockTablesOnce(conf);

    var socket = new TServerSocket(new InetSocketAddress(args[0], Integer.parseInt(args[1])));
    var options = new TThreadPoolServer.Args(socket).processor(new TSetIpAddressProcessor<>(handler));
    new TThreadPoolServer(options).serve();
  }

  /** Iceberg takes a Hive lock for each commit, and the automatic schema leaves out the tables for locks. */
  private static void createLockTablesOnce(HiveConf conf) throws Exception {
    var marker = Path.of("lock-tables-created");
    if (Files.notExists(marker)) {
      TxnDbUtil.prepDb(conf);
      Files.createFile(marker);
    }
  }
}
