// Runs the scenes that its arguments name, each on a thread of that name. For some threads it prints a line with the
// name and the stack that the JVM itself sees, from the outermost frame, as in `sleeps;java.lang.Thread.run:829;...`.
// It builds with Java 8.

import java.io.DataInputStream;
import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongUnaryOperator;

public class Stacks {
    static final long SCENE_NS = Long.getLong("ms", 150) * 1_000_000;
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static final Object MONITOR = new Object();
    static final Map<Integer, Integer> SQUARES = new HashMap<>();
    static volatile long sink;
    static volatile boolean isReleased;

    static void print(Thread thread) {
        StackTraceElement[] frames = thread.getStackTrace();
        StringBuilder line = new StringBuilder(thread.getName());
        for (int index = frames.length - 1; index >= 0; index--) {
            StackTraceElement frame = frames[index];
            line.append(';').append(frame.getClassName()).append('.').append(frame.getMethodName());
            line.append(':').append(Math.max(frame.getLineNumber(), 0));
        }
        System.out.println(line);
    }

    static Thread start(String name, Runnable scene) {
        Thread thread = new Thread(scene, name);
        thread.start();
        return thread;
    }

    static void repeat(long ns, Runnable step) {
        long end = cpuNs() + ns;
        do step.run(); while (cpuNs() < end);
    }

    static long cpuNs() {
        return THREADS.getCurrentThreadCpuTime();
    }

    /** Prints its stack in `inner`, and then calls that by the same way until it is compiled and inlined. */
    static void computes() {
        for (int round = 0; round < 2; round++) {
            boolean prints = round == 0;
            repeat(prints ? 0 : SCENE_NS, () -> sink += outer(prints));
        }
    }

    static long outer(boolean prints) {
        long sum = 0;
        for (int key = 0; key < (prints ? 1 : 2000); key++) sum += middle(key, prints);
        return sum;
    }

    static long middle(int key, boolean prints) {
        return inner(key, prints) + 1;
    }

    static long inner(int key, boolean prints) {
        if (prints) print(Thread.currentThread());
        return SQUARES.get(key & 63) + fibonacci(9);
    }

    /** Most of its samples are in a prologue or an epilogue. */
    static long fibonacci(int n) {
        return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
    }

    /** Spends its time in stubs, adapters, barriers, native methods and the JVM's runtime. */
    static void mixes() {
        LongUnaryOperator[] operators = {n -> n + 1, n -> n * 3, n -> n ^ 5, n -> (long) Math.sin(n)};
        byte[] bytes = new byte[2048];
        Object[] kept = new Object[1 << 16];
        repeat(SCENE_NS, () -> {
            for (int round = 0; round < 200; round++) {
                for (int index = 0; index < 40; index++) sink = operators[index & 3].applyAsLong(sink);
                kept[(int) (sink * 31 + round & 0xffff)] = bytes.clone();
                sink += new Object().hashCode() + String.valueOf(sink).indexOf("77") + Runtime.getRuntime().freeMemory();
                try {
                    if (round % 20 == 0) sink += Integer.parseInt("x");
                } catch (NumberFormatException expected) {
                    sink++;
                }
            }
            try {
                sink += MessageDigest.getInstance("SHA-256").digest(bytes)[0];
            } catch (NoSuchAlgorithmException impossible) {
                throw new AssertionError(impossible);
            }
        });
    }

    static void sleep(long ms) {
        try {
            Thread.sleep(ms);
        } catch (InterruptedException woken) {
            sink++;
        }
    }

    static void pause() {
        sleep(50);
    }

    static void awaitState(Thread thread, Thread.State state) {
        while (thread.getState() != state) Thread.yield();
        print(thread);
    }

    static void enter() {
        synchronized (MONITOR) {
            sink++;
        }
    }

    static void hold() {
        synchronized (MONITOR) {
            awaitState(start("contends", Stacks::enter), Thread.State.BLOCKED);
            pause();
        }
    }

    static void park() {
        while (!isReleased) LockSupport.park();
    }

    static void release(Thread parked) {
        isReleased = true;
        LockSupport.unpark(parked);
    }

    static void blocks() throws InterruptedException {
        Thread parked = start("parks", Stacks::park);
        awaitState(parked, Thread.State.WAITING);
        Thread sleeper = start("sleeps", () -> sleep(600_000));
        awaitState(sleeper, Thread.State.TIMED_WAITING);
        hold();
        release(parked);
        sleeper.interrupt();
        parked.join();
        sleeper.join();
    }

    static class Shape {
        int sides() {
            return 0;
        }
    }

    static class Square extends Shape {
        int sides() {
            return 4;
        }
    }

    static Shape shape = new Shape();

    static int relies(CountDownLatch latch) throws InterruptedException {
        latch.await();
        return shape.sides();
    }

    /** Blocks in compiled code that relies on `Shape` having no subclass, while another thread loads one. */
    static void invalidates() throws Exception {
        CountDownLatch open = new CountDownLatch(0), closed = new CountDownLatch(1);
        Thread waiter = start("deoptimized", () -> {
            try {
                for (int round = 20_000; round >= 0; round--) sink += relies(round > 0 ? open : closed);
            } catch (InterruptedException impossible) {
                throw new AssertionError(impossible);
            }
        });
        awaitState(waiter, Thread.State.WAITING);
        shape = (Shape) Class.forName("Stacks$Square").getDeclaredConstructor().newInstance();
        pause();
        closed.countDown();
        waiter.join();
    }

    public static class Plugin0000 implements Runnable {
        static long state;

        static long step(long n) {
            return n < 2 ? n : step(n - 1) + step(n - 2);
        }

        public void run() {
            for (int round = 0; round < 1500; round++) state += step(14);
        }
    }

    /** Loads, runs and unloads copies of one class that differ only in their names. Each runs on a thread of its name. */
    static void unloads() throws Exception {
        InputStream file = Stacks.class.getResourceAsStream("Stacks$Plugin0000.class");
        byte[] original = new byte[file.available()];
        new DataInputStream(file).readFully(original);
        for (int number = 1; number <= Integer.getInteger("plugins", 100); number++) {
            String name = String.format("Plugin%04d", number);
            String text = new String(original, StandardCharsets.ISO_8859_1).replace("Plugin0000", name);
            byte[] copy = text.getBytes(StandardCharsets.ISO_8859_1);
            Class<?> loaded = new ClassLoader() {
                Class<?> define() {
                    return defineClass(null, copy, 0, copy.length);
                }
            }.define();
            start(name, (Runnable) loaded.getDeclaredConstructor().newInstance()).join();
            System.gc();
        }
    }

    /** Computes on a virtual thread that has been parked, and so has been moved off its stack and back. Needs Java 21. */
    static void resumes() throws Exception {
        Runnable scene = () -> {
            LockSupport.parkNanos(1_000_000);
            for (int round = 0; round < 1000; round++) sink += outer(false);
        };
        ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, scene)).join();
    }

    /** Lets the recorder catch up, since it reads names from the JVM's memory. */
    static void waits() throws Exception {
        System.out.println("waiting");
        System.in.read();
    }

    static void play(String scene) throws Exception {
        switch (scene) {
            case "computes": computes(); break;
            case "mixes": mixes(); break;
            case "blocks": blocks(); break;
            case "invalidates": invalidates(); break;
            case "unloads": unloads(); break;
            case "resumes": resumes(); break;
            case "waits": waits(); break;
            default: throw new IllegalArgumentException(scene);
        }
    }

    public static void main(String[] scenes) throws Exception {
        for (int key = 0; key < 64; key++) SQUARES.put(key, key * key);
        for (String scene : scenes) {
            start(scene, () -> {
                try {
                    play(scene);
                } catch (Exception error) {
                    error.printStackTrace();
                    System.exit(1);
                }
            }).join();
        }
    }
}
