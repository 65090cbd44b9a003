package ebbline;

/**
 * One run, as a line of JSON on the driver's input.
 *
 * @param name names its topics, and is used once
 * @param batch how many messages go to one topic in a row and may share a batch; 1 is unbatched
 * @param rate messages offered a second, or 0 for full speed
 * @param backlog if not 0, up to this many messages are published first, and only reading them is measured
 */
record Workload(
    String name, int size, int batch, int topics, int subscriptions, int rate, long backlog, double warmUp,
    double seconds) {

    static final int BATCH_BYTES = 128 << 10;
}
