import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Properties;
import org.apache.pulsar.admin.cli.PulsarAdminTool;

/** Runs each line of stdin as a command of Apache's pulsar-admin, in one JVM, and says whether it succeeded. */
public final class PulsarAdminLines extends PulsarAdminTool {
    private PulsarAdminLines(Properties properties) throws Exception {
        super(properties);
    }

    public static void main(String[] arguments) throws Exception {
        Properties properties = new Properties();
        properties.setProperty("webServiceUrl", arguments[0]);
        BufferedReader lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            // Its commands remember their flags, so each line gets a new one.
            PulsarAdminLines tool = new PulsarAdminLines(properties);
            // Some of them close stdout.
            System.err.println("\noutcome\t" + (tool.run(line.split(" ")) ? "ok" : "failed"));
            tool.getPulsarAdminSupplier().get().close();
        }
        System.exit(0);
    }
}
