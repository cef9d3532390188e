/* Damages policies, replies and a client's buffer. Build it with the sanitizers.
 *
 *     fuzz ROUNDS SEED POLICY.bin...
 *
 * Damage that leaves the checksum stale must be refused, with the old policy still acting. Damage
 * under a fresh checksum may pass, and must then act within its memory. Every array is allocated at
 * its exact size, so that the sanitizer sees the first byte beyond it.
 */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime.h"

#include "client.h"

enum { ROWS = 3, SPARE = 50, RECORDS = 6 };

static pocketrl_ledger dice;
static long refused, resealed, passed;

static size_t below(size_t count) { return pocketrl_draw(&dice) % count; }

static void *copy_of(const void *bytes, size_t size)
{
    return memcpy(malloc(size ? size : 1), bytes, size);
}

/* Returns a copy that differs. Most changes fall among the `early` bytes, where the tables are. */
static unsigned char *damaged(const void *bytes, size_t *size, size_t early)
{
    static const pocketrl_u32 edges[] = {0, 1, 2, 4, 31, 32, 0x7F800000, 0x7FFFFFFF, 0xFFFFFFFF};
    unsigned char *copy;
    if (!below(8)) return copy_of(bytes, *size = below(*size));
    copy = copy_of(bytes, *size);
    do {
        const size_t words = (below(4) && early < *size ? early : *size) / 4;
        pocketrl_u32 *word = (pocketrl_u32 *)copy + below(words);
        switch (below(5)) {
        case 0: *word ^= 1u << below(32); break;
        case 1: *word += (pocketrl_u32)below(9) - 4; break;
        case 2: *word = edges[below(sizeof edges / sizeof *edges)]; break;
        case 3: *word = ((pocketrl_u32 *)copy)[below(words)]; break;
        default: *word = pocketrl_draw(&dice) >> below(32);
        }
    } while (!below(3) || !memcmp(copy, bytes, *size));
    return copy;
}

static void reseal(void *bytes, size_t size, pocketrl_u32 magic)
{
    if (size >= sizeof(pocketrl_seal)) pocketrl_put_seal(bytes, magic, size);
    resealed++;
}

static size_t tables_of(const pocketrl_head *head)
{
    return (size_t)((const char *)(pocketrl_ops(head) + head->ops) - (const char *)head) + 64;
}

/* Returns a checksum of the statuses and actions of a short episode. */
static pocketrl_u32 play(const void *policy, const pocketrl_shape *shape, pocketrl_u32 room)
{
    const pocketrl_u32 rows = shape->flags & POCKETRL_PICKS_ROW ? ROWS : 1;
    const size_t width = rows * shape->outputs, each = shape->flags & POCKETRL_BYTES ? 1 : 4;
    float *work = calloc(room, 4), *action = calloc(shape->actions, 4);
    void *observation = calloc(rows * shape->readings, each);
    unsigned char *mask = memset(malloc(width), 1, width);
    pocketrl_state state = {0, 0};
    pocketrl_u32 result = 0;
    int step;
    for (step = 0; step < 2; step++) {
        result +=
            pocketrl_act(policy, &state, work, room, observation, rows, step ? NULL : mask, action);
        result = pocketrl_crc(result, action, 4 * shape->actions);
    }
    free(work), free(action), free(observation), free(mask);
    return result;
}

static void fuzz_policy(const pocketrl_head *good, pocketrl_u32 room, pocketrl_u32 expected)
{
    size_t size = good->seal.size;
    unsigned char *bad = damaged(good, &size, tables_of(good));
    assert(pocketrl_check(bad, size, &good->shape, room) != POCKETRL_OK);
    refused++;
    if (!below(16)) assert(play(good, &good->shape, room) == expected);
    reseal(bad, size, POCKETRL_POLICY_MAGIC);
    if (!pocketrl_check(bad, size, &good->shape, room)) play(bad, &good->shape, room), passed++;
    free(bad);
}

static void live(pocketrl_client *client, float *work, int steps)
{
    const pocketrl_shape *shape = &client->policy->shape;
    float *observation = calloc(shape->readings, 4), *action = calloc(shape->actions, 4);
    const size_t room = sizeof(pocketrl_upload_head) + 4 * client->record_bytes;
    void *upload = malloc(room);
    pocketrl_id id = 0;
    while (steps--) {
        pocketrl_decide(client, work, observation, NULL, 1000, action, &id);
        pocketrl_reward(client, id, 1);
    }
    pocketrl_end(client, work, observation, 1000, 0);
    assert(pocketrl_upload(client, "", 0, 1000, upload, room));
    free(observation), free(action), free(upload);
}

static void fuzz_client(const pocketrl_head *good, pocketrl_u32 room, pocketrl_u32 expected)
{
    const pocketrl_shape *shape = &good->shape;
    const size_t policy = good->seal.size, whole = sizeof(pocketrl_reply_head) + policy;
    const size_t bytes =
        sizeof(pocketrl_ledger) + policy +
        RECORDS * POCKETRL_RECORD_BYTES(shape->readings, shape->outputs, shape->actions);
    unsigned char *buffer = calloc(bytes, 1), *before, *bad;
    float *work = calloc(room, 4);
    pocketrl_reply_head *reply = calloc(whole, 1);
    pocketrl_client client;
    size_t size = whole;
    assert(!pocketrl_open(&client, good, room, buffer, bytes, policy, 7));
    live(&client, work, (int)below(2 * RECORDS));
    reply->stream = client.ledger->stream, reply->upload = client.ledger->uploads;
    reply->release = 1, reply->epsilon = 0.1f;
    memcpy(reply + 1, good, policy);
    pocketrl_put_seal(&reply->seal, POCKETRL_REPLY_MAGIC, whole);
    assert(!pocketrl_reply(&client, reply, whole) && client.policy != good);

    before = copy_of(buffer, bytes);
    bad = damaged(reply, &size, sizeof *reply + tables_of(good));
    assert(pocketrl_reply(&client, bad, size) != POCKETRL_OK && !memcmp(before, buffer, bytes));
    refused++;
    reseal(bad, size, POCKETRL_REPLY_MAGIC); /* the policy's own checksum still guards it */
    pocketrl_reply(&client, bad, size);
    assert(play(client.policy, shape, room) == expected);
    if (size > sizeof *reply)
        reseal(bad + sizeof *reply, size - sizeof *reply, POCKETRL_POLICY_MAGIC);
    reseal(bad, size, POCKETRL_REPLY_MAGIC);
    passed += !pocketrl_reply(&client, bad, size);
    live(&client, work, 2);
    free(bad);

    size = bytes;
    bad = damaged(before, &size, sizeof(pocketrl_ledger));
    if (below(2) && size >= sizeof(pocketrl_ledger)) pocketrl_commit((pocketrl_ledger *)bad);
    if (!pocketrl_open(&client, good, room, bad, size, policy + 40 * below(3) - 40, 7)) {
        assert(play(client.policy, shape, room) == expected);
        live(&client, work, 2);
    }
    free(bad), free(before), free(buffer), free(work), free(reply);
}

int main(int count, char **words)
{
    static pocketrl_u32 file[1 << 18];
    int k;
    dice.random = (pocketrl_u32)atol(words[2]);
    for (k = 3; k < count; k++) {
        FILE *source = fopen(words[k], "rb");
        const size_t size = fread(file, 1, sizeof file, source);
        pocketrl_head *good = copy_of(file, size);
        const pocketrl_u32 room = good->work + (k % 2 ? ROWS : SPARE);
        const int can_join =
            !good->shape.flags && (good->shape.actions == 1 || !pocketrl_actions(good)->choices);
        pocketrl_u32 expected;
        long round;
        assert(!fclose(source) && !pocketrl_check(good, size, &good->shape, room));
        expected = play(good, &good->shape, room);
        for (round = atol(words[1]); round--;) {
            fuzz_policy(good, room, expected);
            if (can_join && round % 4 == 0) fuzz_client(good, room, expected);
        }
        free(good);
    }
    printf("refused %ld\nresealed %ld\npassed %ld\n", refused, resealed, passed);
    return 0;
}
