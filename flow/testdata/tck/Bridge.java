import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;
import org.reactivestreams.Publisher;
import org.reactivestreams.Subscriber;
import org.reactivestreams.Subscription;
import org.reactivestreams.tck.PublisherVerification;
import org.reactivestreams.tck.TestEnvironment;
import org.testng.ITestResult;
import org.testng.TestListenerAdapter;
import org.testng.TestNG;

/**
 * Runs the TCK's publisher suite against the Go publishers named in the arguments.
 *
 * <p>Calls go out on standard output and signals come back on standard input, a line each. The
 * bridge neither counts demand nor filters signals, so what the TCK judges is Go's behaviour. Only
 * the null check of rule 1.9 and the reference of rule 3.13 are Java's own.
 */
public final class Bridge {
  static final AtomicLong ids = new AtomicLong();
  static final Map<Long, Remote> subscriptions = new ConcurrentHashMap<>();
  static final ThreadLocal<String> subject = new InheritableThreadLocal<>();
  static final PrintStream calls = System.out;

  static void send(String verb, long id, Object argument) {
    calls.println(verb + " " + id + " " + argument);
  }

  static final class Remote implements Subscription {
    final long id = ids.incrementAndGet();
    volatile Supplier<Subscriber<? super Long>> subscriber;

    public void request(long n) {
      send("request", id, n);
    }

    public void cancel() {
      // Weak, and not dropped, so that the TCK still sees a signal that Go should not have sent.
      var weak = new WeakReference<Subscriber<? super Long>>(subscriber.get());
      subscriber = weak::get;
      send("cancel", id, 0);
    }
  }

  static Publisher<Long> publisher(String verb, String arguments) {
    long id = ids.incrementAndGet();
    send(verb, id, arguments);
    return subscriber -> {
      Objects.requireNonNull(subscriber);
      var remote = new Remote();
      remote.subscriber = () -> subscriber;
      subscriptions.put(remote.id, remote);
      send("subscribe", remote.id, id);
    };
  }

  static void deliver(String line) {
    String[] words = line.split(" ", 3);
    Remote remote = subscriptions.get(Long.parseLong(words[1]));
    var subscriber = remote.subscriber.get();
    if (subscriber == null) return;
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
      super(new TestEnvironment(3000, 100, 50), 300);
    }

    public Publisher<Long> createPublisher(long elements) {
      return publisher("create", elements + " " + name);
    }

    public Publisher<Long> createFailedPublisher() {
      return publisher("create-failed", "0 " + name);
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
    System.exit(0);
  }
}
