import java.sql.*;
import java.util.*;

/** Prints what Hive's JDBC driver makes of a server: Probe URL STEP..., where a step is a statement or a word below. */
public class Probe {
    public static void main(String[] given) throws Exception {
        Class.forName("org.apache.hive.jdbc.HiveDriver");
        try (Connection connection = DriverManager.getConnection(given[0], "ana", "none")) {
            for (String step : Arrays.copyOfRange(given, 1, given.length)) {
                try (Statement statement = connection.createStatement()) {
                    run(connection.getMetaData(), statement, step.split(" ", 2)[0], step);
                } catch (SQLException failure) {
                    String told = failure.getMessage().split("\n")[0];
                    System.out.println(failure.getClass().getSimpleName() + " " + failure.getSQLState() + " " + told);
                }
            }
        }
    }

    static void run(DatabaseMetaData lake, Statement statement, String word, String step) throws Exception {
        String rest = step.substring(word.length()).trim();
        statement.setFetchSize(7);
        switch (word) {
            case "product" -> System.out.println(lake.getDatabaseProductName());
            case "catalogs" -> print(lake.getCatalogs(), 1);
            case "schemas" -> print(lake.getSchemas(null, rest), 2);
            case "tables" -> print(lake.getTables(null, rest, "%", null), 4);
            case "columns" -> print(lake.getColumns(null, rest, "t", null), 7);
            case "functions" -> print(lake.getFunctions(null, null, rest), 3);
            case "others" -> {
                for (ResultSet rows : List.of(lake.getTypeInfo(), lake.getTableTypes(), lake.getPrimaryKeys(null, "a", "b")))
                    System.out.println(rows.getMetaData().getColumnCount() + " " + rows.next());
            }
            case "timeout" -> {
                statement.setQueryTimeout(1);
                statement.executeQuery(rest);
            }
            case "cancel" -> {
                new Timer(true).schedule(new TimerTask() {
                    public void run() {
                        try {
                            statement.cancel();
                        } catch (SQLException closed) {
                            cancel();
                        }
                    }
                }, 1000, 500);
                statement.executeQuery(rest);
            }
            default -> {
                ResultSet rows = statement.executeQuery(step);
                ResultSetMetaData about = rows.getMetaData();
                StringJoiner types = new StringJoiner("|");
                for (int at = 1; at <= about.getColumnCount(); at++)
                    types.add(about.getColumnName(at) + " " + about.getColumnTypeName(at) + " " + about.getScale(at));
                System.out.println(types);
                print(rows, about.getColumnCount());
            }
        }
    }

    static void print(ResultSet rows, int columns) throws SQLException {
        while (rows.next()) {
            StringJoiner line = new StringJoiner("|");
            for (int at = 1; at <= columns; at++)
                line.add(rows.getObject(at) instanceof byte[] bytes ? Arrays.toString(bytes) : "" + rows.getObject(at));
            System.out.println(line);
        }
    }
}
