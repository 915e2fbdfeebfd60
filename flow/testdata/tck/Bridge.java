import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import org.reactivestreams.Publisher;
import org.reactivestreams.Subscriber;
import org.reactivestreams.Subscription;
import org.reactivestreams.tck.PublisherVerification;
import org.reactivestreams.tck.TestEnvironment;
import org.testng.ITestResult;
import org.testng.SkipException;
import org.testng.TestListenerAdapter;
import org.testng.TestNG;
import org.testng.annotations.Test;

/**
 * Runs the TCK's publisher suite against the Go publishers named in the arguments.
 *
 * <p>Calls go out on standard output and signals come back on standard input, a line each. The
 * bridge neither counts demand nor filters signals, so what the TCK judges is Go's behaviour. Only
 * the null check of rule 1.9 is Java's own.
 */
public final class Bridge {
  static final AtomicLong ids = new AtomicLong();
  static final Map<Long, Remote> subscriptions = new ConcurrentHashMap<>();
  static final ThreadLocal<String> subject = new InheritableThreadLocal<>();
  static final PrintStream calls = System.out;
  // Subscribers call from inside signals. If that could block, two full pipes would deadlock.
  static final ExecutorService writer = Executors.newSingleThreadExecutor();

  static void send(String verb, long id, Object argument) {
    writer.execute(() -> calls.println(verb + " " + id + " " + argument));
  }

  record Remote(long id, Subscriber<? super Long> subscriber) implements Subscription {
    public void request(long n) {
      send("request", id, n);
    }

    public void cancel() {
      send("cancel", id, 0);
    }
  }

  static Publisher<Long> publisher(String verb, String arguments) {
    long id = ids.incrementAndGet();
    send(verb, id, arguments);
    return subscriber -> {
      var remote = new Remote(ids.incrementAndGet(), Objects.requireNonNull(subscriber));
      subscriptions.put(remote.id, remote);
      send("subscribe", remote.id, id);
    };
  }

  static void deliver(String line) {
    String[] words = line.split(" ", 3);
    Remote remote = subscriptions.get(Long.parseLong(words[1]));
    var subscriber = remote.subscriber;
    switch (words[0]) {
      case "subscribed" -> subscriber.onSubscribe(remote);
      case "next" -> subscriber.onNext(Long.parseLong(words[2]));
      case "complete" -> subscriber.onComplete();
      case "refused" -> subscriber.onError(new IllegalArgumentException(words[2]));
      default -> subscriber.onError(new RuntimeException(words[2]));
    }
  }

  public static final class Verification extends PublisherVerification<Long> {
    final String name = subject.get();

    public Verification() {
      // Generous for what must come, on a loaded machine; short for what must not.
      super(new TestEnvironment(5000, 100, 50));
    }

    public Publisher<Long> createPublisher(long elements) {
      return publisher("create", elements + " " + name);
    }

    public Publisher<Long> createFailedPublisher() {
      return publisher("create-failed", "0 " + name);
    }

    @Test
    @Override
    public void required_spec313_cancelMustMakeThePublisherEventuallyDropAllReferencesToTheSubscriber() {
      throw new SkipException("Java's collector cannot see Go's references: flowtest checks this rule.");
    }
  }

  static void verify(String name) {
    subject.set(name);
    var results = new TestListenerAdapter();
    var testng = new TestNG(false);
    testng.setVerbose(0);
    testng.setTestClasses(new Class<?>[] {Verification.class});
    testng.addListener(results);
    testng.run();
    for (ITestResult r : results.getPassedTests()) report("passed", name, r);
    for (ITestResult r : results.getSkippedTests()) report("skipped", name, r);
    for (ITestResult r : results.getFailedTests()) report("failed", name, r);
  }

  static void report(String outcome, String name, ITestResult r) {
    send(outcome, 0, "0 " + name + " " + r.getName() + " " + String.valueOf(r.getThrowable()).replace('\n', ' '));
  }

  public static void main(String[] names) throws Exception {
    System.setOut(System.err); // Whatever else prints stays off the bridge.
    var signals = new Thread(() -> new BufferedReader(new InputStreamReader(System.in)).lines().forEach(Bridge::deliver));
    signals.start();

    // The suite mostly waits to see that nothing happens, so the publishers wait together.
    List<Thread> suites = new ArrayList<>();
    for (String name : names) suites.add(new Thread(() -> verify(name)));
    suites.forEach(Thread::start);
    for (Thread suite : suites) suite.join();
    writer.execute(() -> System.exit(0));
  }
}
