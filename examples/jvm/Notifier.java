import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.URL;
import java.nio.ByteBuffer;
import java.security.SecureRandom;

/** pocketrl's thin client through JNI, with only what Android has too. See notifier_jni.c. */
public final class Notifier {
    static {
        System.loadLibrary("notifier");
    }

    /** An action, and the id under which its reward is given. */
    public static final class Decision {
        public final long id;
        public final String action;

        Decision(long id, String action) {
            this.id = id;
            this.action = action;
        }
    }

    // The client and its buffer. Direct memory never moves, and is freed with this object.
    private final ByteBuffer memory = ByteBuffer.allocateDirect(memoryBytes());

    /** Carries on from what {@link #save} returned, or starts anew from an empty array. */
    public Notifier(byte[] saved) {
        open(memory, saved, new SecureRandom().nextInt());
    }

    public synchronized byte[] save() {
        return save(memory);
    }

    /** The readings are in the order of the header's NOTIFIER_IN_ constants. */
    public synchronized Decision decide(float[] readings, long seconds) {
        float[] action = new float[1];
        long id = decide(memory, readings, seconds, action);
        return new Decision(id, actionName((int) action[0]));
    }

    /** Returns whether the reward counted. */
    public synchronized boolean reward(long id, float value) {
        return reward(memory, id, value);
    }

    /** Uploads, and takes the fleet's policy. It blocks, so an app calls it from a worker. */
    public void sync(URL thin, String token, long seconds) throws IOException {
        byte[] upload;
        synchronized (this) {
            upload = upload(memory, seconds);
        }
        HttpURLConnection link = (HttpURLConnection) thin.openConnection();
        link.setConnectTimeout(30_000);
        link.setReadTimeout(30_000);
        link.setDoOutput(true);
        link.setRequestProperty("Authorization", "Bearer " + token);
        link.setRequestProperty("Content-Type", "application/octet-stream");
        try (OutputStream body = link.getOutputStream()) {
            body.write(upload);
        }
        try (InputStream body = link.getInputStream()) {
            byte[] reply = body.readAllBytes();
            synchronized (this) {
                reply(memory, reply);
            }
        }
    }

    private static native int memoryBytes();

    private static native void open(ByteBuffer memory, byte[] saved, int seed);

    private static native byte[] save(ByteBuffer memory);

    private static native long decide(ByteBuffer memory, float[] readings, long seconds, float[] action);

    private static native String actionName(int action);

    private static native boolean reward(ByteBuffer memory, long id, float value);

    private static native byte[] upload(ByteBuffer memory, long seconds);

    private static native void reply(ByteBuffer memory, byte[] bytes);
}
