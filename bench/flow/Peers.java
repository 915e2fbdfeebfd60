import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Flow;
import java.util.concurrent.SubmissionPublisher;
import java.util.function.Supplier;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;
import reactor.util.concurrent.Queues;

/**
 * The Java side of the multicast cases: Peers PEER SUBSCRIBERS REQUEST ITEM_BYTES.
 *
 * <p>For each count on standard input it publishes that many items and prints the nanoseconds an
 * item took. One process serves one case, so the JIT sees only that case's types.
 */
public final class Peers {
  static final int BUFFER = 256;

  /** Small items are made beforehand, so that Java does not pay for boxing. */
  static final long[][] BOXED = new long[1024][];

  static int subscribers, request;
  static boolean large;

  static long[] item(int i) {
    if (!large) return BOXED[i & 1023];
    long[] record = new long[23]; // 200 bytes with its header.
    record[0] = i & 1023;
    return record;
  }

  /** Checks that every item arrives once and in order. */
  static final class Checker implements Flow.Subscriber<long[]>, CoreSubscriber<long[]> {
    final CompletableFuture<Integer> received = new CompletableFuture<>();
    Flow.Subscription jdk;
    Subscription reactor;
    int seen, left;

    public void onSubscribe(Flow.Subscription s) {
      jdk = s;
      more();
    }

    public void onSubscribe(Subscription s) {
      reactor = s;
      more();
    }

    void more() {
      left = request;
      if (jdk != null) jdk.request(request);
      else reactor.request(request);
    }

    public void onNext(long[] item) {
      if (item[0] != (seen++ & 1023)) onError(new AssertionError("item " + seen + " is out of order"));
      if (--left == 0) more();
    }

    public void onError(Throwable error) {
      received.completeExceptionally(error);
    }

    public void onComplete() {
      received.complete(seen);
    }
  }

  interface Peer {
    void publish(int count, List<Checker> checkers);
  }

  static Peer jdk(int threads) {
    ExecutorService pool = Executors.newFixedThreadPool(threads);
    return (count, checkers) -> {
      try (var publisher = new SubmissionPublisher<long[]>(pool, BUFFER)) {
        checkers.forEach(publisher::subscribe);
        for (int i = 0; i < count; i++) publisher.submit(item(i));
      }
    };
  }

  /** A producer thread pushes into a sink, which has no way to block it but to have it try again. */
  static Peer reactorSink(Scheduler scheduler, Supplier<Sinks.Many<long[]>> sinks) {
    return (count, checkers) -> {
      Sinks.Many<long[]> sink = sinks.get();
      checkers.forEach(sink.asFlux().publishOn(scheduler, BUFFER)::subscribe);
      for (int i = 0; i < count; i++) {
        long[] item = item(i);
        while (sink.tryEmitNext(item) == Sinks.EmitResult.FAIL_OVERFLOW) Thread.yield();
      }
      sink.tryEmitComplete().orThrow();
    };
  }

  /** No producer thread: the source is pulled by whichever subscriber's thread asks for more. */
  static Peer reactorPublish(Scheduler scheduler) {
    return (count, checkers) -> {
      Flux<long[]> shared = Flux.range(0, count).map(Peers::item).publish(BUFFER).autoConnect(subscribers);
      checkers.forEach(shared.publishOn(scheduler, BUFFER)::subscribe);
    };
  }

  public static void main(String[] args) throws Exception {
    subscribers = Integer.parseInt(args[1]);
    request = Integer.parseInt(args[2]);
    large = Integer.parseInt(args[3]) > Long.BYTES;
    for (int i = 0; i < BOXED.length; i++) BOXED[i] = new long[] {i};
    var sinks = Sinks.unsafe().many(); // There is one producer, so it need not guard against two.
    Peer peer =
        switch (args[0]) {
          case "jdk-cores" -> jdk(Runtime.getRuntime().availableProcessors());
          case "jdk-subscribers" -> jdk(subscribers);
          case "reactor-multicast" -> reactorSink(Schedulers.parallel(), () -> sinks.multicast().onBackpressureBuffer(BUFFER, false));
          case "reactor-unicast" -> reactorSink(Schedulers.parallel(), () -> sinks.unicast().onBackpressureBuffer(Queues.<long[]>get(BUFFER).get()));
          case "reactor-publish" -> reactorPublish(Schedulers.parallel());
          default -> throw new IllegalArgumentException("unknown peer " + args[0]);
        };

    var input = new BufferedReader(new InputStreamReader(System.in));
    try {
      for (String line; (line = input.readLine()) != null; ) System.out.println(time(peer, Integer.parseInt(line)));
    } catch (RuntimeException e) {
      e.printStackTrace();
      System.exit(1);
    }
    System.exit(0); // The pools' threads would keep the process alive.
  }

  static double time(Peer peer, int count) {
    List<Checker> checkers = new ArrayList<>();
    for (int i = 0; i < subscribers; i++) checkers.add(new Checker());
    long start = System.nanoTime();
    peer.publish(count, checkers);
    for (Checker checker : checkers) {
      int received = checker.received.join();
      if (received != count) throw new IllegalStateException(received + " of " + count + " items arrived");
    }
    return (double) (System.nanoTime() - start) / count;
  }
}
