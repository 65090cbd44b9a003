package ebbline;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;

/** Forwards a local port to the broker's, as a container runtime does. */
final class PortMapping implements AutoCloseable {
    private final ServerSocket listener = new ServerSocket(0, 0, InetAddress.getLoopbackAddress());
    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final AtomicLong bytesToBroker = new AtomicLong();

    PortMapping(URI broker) throws IOException {
        threads.submit(() -> {
            while (true) {
                var outside = listener.accept();
                var inside = new Socket(broker.getHost(), broker.getPort());
                threads.submit(() -> copy(outside, inside, bytesToBroker));
                threads.submit(() -> copy(inside, outside, new AtomicLong()));
            }
        });
    }

    private static Void copy(Socket from, Socket to, AtomicLong total) throws IOException {
        try (from; to) {
            var buffer = new byte[8192];
            for (int count; (count = from.getInputStream().read(buffer)) > 0;) {
                total.addAndGet(count);
                to.getOutputStream().write(buffer, 0, count);
            }
        }
        return null;
    }

    String url() {
        return "pulsar://" + listener.getInetAddress().getHostAddress() + ":" + listener.getLocalPort();
    }

    long bytesToBroker() {
        return bytesToBroker.get();
    }

    @Override
    public void close() throws IOException {
        listener.close();
        threads.shutdown();
    }
}
