package ebbline;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufAllocator;
import java.io.File;
import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.bookkeeper.bookie.Bookie;
import org.apache.bookkeeper.bookie.BookieImpl;
import org.apache.bookkeeper.bookie.BookieResources;
import org.apache.bookkeeper.bookie.LedgerDirsManager;
import org.apache.bookkeeper.conf.ServerConfiguration;
import org.apache.bookkeeper.discover.BookieServiceInfo;
import org.apache.bookkeeper.meta.NullMetadataBookieDriver;
import org.apache.bookkeeper.stats.NullStatsLogger;
import org.apache.bookkeeper.stats.StatsLogger;
import org.apache.bookkeeper.util.DiskChecker;

/**
 * {@code BookieLoad SETTINGS WARM_UP SECONDS} does what {@code ebbline-bench ledger} does, to a bookie in
 * this process. So the two storage engines are compared without a network or a client.
 */
final class BookieLoad {
    private static final int ENTRY_BYTES = 1024;
    private static final int IN_FLIGHT = 8192;

    private final Bookie bookie;
    private final ByteBufAllocator allocator;
    private final Semaphore room = new Semaphore(IN_FLIGHT);
    private final AtomicLong failures = new AtomicLong();
    private long nextEntry;

    private BookieLoad(ServerConfiguration settings) throws Exception {
        StatsLogger stats = NullStatsLogger.INSTANCE;
        NullMetadataBookieDriver metadata = new NullMetadataBookieDriver();
        DiskChecker checker = BookieResources.createDiskChecker(settings);
        LedgerDirsManager directories = BookieResources.createLedgerDirsManager(settings, checker, stats);
        allocator = BookieResources.createAllocator(settings);
        bookie = new BookieImpl(settings, metadata.createRegistrationManager(),
            BookieResources.createLedgerStorage(settings, metadata.getLedgerManagerFactory().newLedgerManager(),
                directories, directories, stats, allocator),
            checker, directories, directories, stats, allocator, BookieServiceInfo.NO_INFO);
        bookie.start();
    }

    /** Returns MiB a second. */
    private double append(double seconds) throws Exception {
        byte[] payload = new byte[ENTRY_BYTES];
        byte[] key = new byte[0];
        new Random(1).nextBytes(payload);
        long first = nextEntry;
        long start = System.nanoTime();
        while (System.nanoTime() - start < seconds * 1e9) {
            room.acquire();
            ByteBuf entry = allocator.directBuffer(24 + ENTRY_BYTES);
            entry.writeLong(1).writeLong(nextEntry).writeLong(nextEntry++ - 1).writeBytes(payload);
            bookie.addEntry(entry, false, (code, ledger, id, address, context) -> {
                failures.addAndGet(code == 0 ? 0 : 1);
                room.release();
            }, null, key);
        }
        room.acquire(IN_FLIGHT);
        room.release(IN_FLIGHT);
        if (failures.get() > 0) {
            throw new IllegalStateException(failures + " appends failed");
        }
        return (nextEntry - first) * ENTRY_BYTES / 1048576.0 / ((System.nanoTime() - start) / 1e9);
    }

    public static void main(String[] arguments) {
        try {
            ServerConfiguration settings = new ServerConfiguration();
            settings.loadConf(new File(arguments[0]).toURI().toURL());
            for (File[] directories : new File[][] {settings.getJournalDirs(), settings.getLedgerDirs()}) {
                BookieImpl.checkDirectoryStructure(BookieImpl.getCurrentDirectory(directories[0]));
            }
            BookieLoad load = new BookieLoad(settings);
            load.append(Double.parseDouble(arguments[1]));
            System.out.println(load.append(Double.parseDouble(arguments[2])));
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
        Runtime.getRuntime().halt(0);
    }
}
