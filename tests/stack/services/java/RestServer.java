import java.io.FileReader;
import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.Properties;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;

/** Usage: HOST PORT SETTINGS_FILE. Serves the catalog that the settings describe over Iceberg's REST protocol. */
public class RestServer {
  public static void main(String[] args) throws Exception {
    var file = new Properties();
    file.load(new FileReader(args[2]));
    var settings = new HashMap<String, String>();
    file.forEach((key, value) -> settings.put((String) key, (String) value));
    var backend = CatalogUtil.buildIcebergCatalog("stack", settings, null);

    var routes = new ServletContextHandler();
    routes.addServlet(new RESTCatalogServlet(new RESTCatalogAdapter(backend)), "/*");
    var server = new Server(new InetSocketAddress(args[0], Integer.parseInt(args[1])));
    server.setHandler(routes);
    server.start();
    server.join();
  }
}
