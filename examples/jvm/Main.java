import java.net.URI;

/** Lives one day, is stopped and started again, hears its rewards late, and syncs. */
public final class Main {
    public static void main(String[] words) throws Exception {
        long midnight = 1_767_225_600L;
        long[] ids = new long[48];
        float[] rewards = new float[48];
        Notifier notifier = new Notifier(new byte[0]);
        for (int slot = 0; slot < 48; slot++) {
            float[] readings = {100 - 2 * slot, slot / 2, 30 * (slot % 2), 0, slot >= 40 ? 1 : 0, 0};
            Notifier.Decision decision = notifier.decide(readings, midnight + 1800 * slot);
            ids[slot] = decision.id;
            rewards[slot] = decision.action.equals("hold") ? 0 : slot >= 12 ? 1 : -1;
        }

        notifier = new Notifier(notifier.save());
        int counted = 0;
        for (int slot = 0; slot < 48; slot++) {
            counted += notifier.reward(ids[slot], rewards[slot]) ? 1 : 0;
        }
        System.out.println("rewards counted: " + counted);
        try {
            notifier.decide(new float[] {50, 25, 0, 0, 0, 0}, midnight);
        } catch (IllegalArgumentException error) {
            System.out.println("An hour of 25 is refused: " + error.getMessage());
        }
        if (words.length == 2) {
            notifier.sync(URI.create(words[0] + "/v1/thin").toURL(), words[1], midnight + 86_400);
        }
    }
}
