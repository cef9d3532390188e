/* A notification manager that learns in a fleet, for a simulated user. It needs POSIX sockets.
 *
 *     pocketrl serve &
 *     pocketrl fleet create phones --mode shared
 *     python untrained.py && pocketrl export untrained.npz notifier.h
 *     cc -O2 phone.c -o phone
 *     ./phone 8750 $(pocketrl fleet token phones ada) ada.buffer 0 60
 *
 * The last two are the first day to live, and how many. It speaks plain HTTP to this machine only:
 * a real app posts the same bytes with its own HTTPS library.
 */
#define _POSIX_C_SOURCE 200809L
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "notifier.h"

enum { SLOTS = 48, SLOT_SECONDS = 1800, FIRST_MIDNIGHT = 1767225600, KEPT = 14 * (SLOTS + 1) };

/* Arrays of words, since the client's bytes must begin at a multiple of 4. */
static pocketrl_u32 buffer[NOTIFIER_BUFFER_BYTES(KEPT) / 4];
static pocketrl_u32 upload[NOTIFIER_UPLOAD_BYTES(KEPT) / 4], reply[NOTIFIER_REPLY_BYTES / 4];
static notifier_client client;

static void check(int status)
{
    if (status != POCKETRL_OK) fprintf(stderr, "pocketrl: %s\n", pocketrl_explain(status));
}

/* ---- The user, as in the world `notifications` ---- */

static unsigned reads[SLOTS]; /* a bit for each of a slot's last five notifications */

static int happens(double chance) { return rand() < chance * RAND_MAX; }

static int user_reads(int slot)
{
    const int hour = slot / 2, is_active = hour >= 6 && hour <= 20 && hour % 6 <= 2;
    const int is_read = happens(is_active ? 0.99 : 0.35);
    reads[slot] = (2 * reads[slot] + (unsigned)is_read) % 32;
    return is_read;
}

static void observe(int slot, float *observation)
{
    int bit, count = 0;
    for (bit = 0; bit < 5; bit++) count += (int)(reads[slot % SLOTS] >> bit & 1);
    observation[NOTIFIER_IN_BATTERY] = (float)(100 - 2 * slot);
    observation[NOTIFIER_IN_HOUR] = (float)(slot / 2 % 24);
    observation[NOTIFIER_IN_MINUTE] = (float)(30 * (slot % 2));
    observation[NOTIFIER_IN_LOCKED] = (float)happens(0.5);
    observation[NOTIFIER_IN_LOW_POWER] = slot >= 40;
    observation[NOTIFIER_IN_READ_RATIO] = (float)count / 5;
}

/* Returns the day's reward. The app only hears in the evening which notifications were read. */
static float live_a_day(pocketrl_u32 midnight)
{
    float observation[NOTIFIER_OBSERVATIONS], action = NOTIFIER_ACTION_HOLD, rewards[SLOTS],
                                              sum = 0;
    pocketrl_id ids[SLOTS] = {0};
    int slot;
    for (slot = 0; slot < SLOTS; slot++) {
        const pocketrl_u32 now = midnight + (pocketrl_u32)slot * SLOT_SECONDS;
        observe(slot, observation);
        check(notifier_decide(&client, observation, NULL, now, &action, ids + slot));
        sum += rewards[slot] = action == NOTIFIER_ACTION_HOLD ? 0 : user_reads(slot) ? 1 : -1;
    }
    for (slot = 0; slot < SLOTS; slot++) check(notifier_reward(&client, ids[slot], rewards[slot]));
    observe(SLOTS, observation);
    check(notifier_end(&client, observation, midnight + SLOTS * SLOT_SECONDS - 1, 0));
    return sum;
}

/* ---- What the app provides: a file and HTTP ---- */

static void restore(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (file && !fread(buffer, 1, sizeof buffer, file)) perror(path);
    if (file) fclose(file);
}

static void save(const char *path)
{
    char partial[4096];
    FILE *file;
    snprintf(partial, sizeof partial, "%s.partial", path);
    file = fopen(partial, "wb");
    if (!file || !fwrite(buffer, sizeof buffer, 1, file) || fclose(file) || rename(partial, path))
        perror(path), exit(1);
}

/* Posts the upload. Returns the size of the reply, or 0 if there is none to use. */
static size_t post(int port, const char *token, size_t size)
{
    const struct timeval patience = {30, 0};
    const int link = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in server = {0};
    FILE *answer = fdopen(link, "rb");
    char line[1024];
    int status = 0;
    size_t received = 0;
    server.sin_family = AF_INET, server.sin_port = htons((unsigned short)port);
    server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    setsockopt(link, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (!connect(link, (struct sockaddr *)&server, sizeof server)) {
        dprintf(link,
                "POST /v1/thin HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
                "Authorization: Bearer %s\r\nContent-Length: %zu\r\n\r\n",
                token, size);
        if (write(link, upload, size) > 0 && fscanf(answer, "HTTP/%*s %d", &status) == 1) {
            while (fgets(line, sizeof line, answer) && line[0] != '\r') continue; /* the headers */
            received = fread(reply, 1, sizeof reply, answer);
        }
    }
    fclose(answer);
    if (status != 200)
        fprintf(stderr, "No reply (%d). %.*s\n", status, (int)received, (char *)reply);
    return status == 200 ? received : 0;
}

static pocketrl_u32 random_seed(void)
{
    pocketrl_u32 seed;
    FILE *source = fopen("/dev/urandom", "rb");
    if (!source || !fread(&seed, sizeof seed, 1, source)) perror("/dev/urandom"), exit(1);
    fclose(source);
    return seed;
}

int main(int count, char **words)
{
    const pocketrl_u32 seed = count > 6 ? (pocketrl_u32)atol(words[6]) : random_seed();
    int day, status;
    if (count < 6) return fputs("Usage: phone PORT TOKEN FILE FIRST_DAY DAYS [SEED]\n", stderr), 2;
    signal(SIGPIPE, SIG_IGN);
    srand(seed);
    restore(words[3]);
    if ((status = notifier_open(&client, buffer, sizeof buffer, seed))) return check(status), 1;
    day = atoi(words[4]);
    do { /* with no days to live, it only syncs */
        const pocketrl_u32 midnight = FIRST_MIDNIGHT + (pocketrl_u32)day * SLOTS * SLOT_SECONDS;
        size_t size;
        if (atoi(words[5])) printf("day %d: %g\n", day, (double)live_a_day(midnight));
        size = notifier_upload(&client, midnight + SLOTS * SLOT_SECONDS - 1, upload, sizeof upload);
        save(words[3]);
        size = post(atoi(words[1]), words[2], size);
        if (size) check(notifier_reply(&client, reply, size));
        save(words[3]);
    } while (++day < atoi(words[4]) + atoi(words[5]));
    return 0;
}
