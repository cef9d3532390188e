/* pocketrl's thin client: it explores, records, and trades records for a fleet's policy.
 *
 * All that lasts is in one buffer of the app's, with no pointer in it: a ledger, room for a policy
 * and a ring of records. Each part has its own checksum. Ids rise with the clock, and the server
 * keeps only those above the last that it has, so even an old copy of the buffer counts none twice.
 */
#ifndef POCKETRL_CLIENT
#define POCKETRL_CLIENT

#define POCKETRL_LEDGER_MAGIC 0x4C434B50ul /* "PKCL" */
#define POCKETRL_UPLOAD_MAGIC 0x50554B50ul /* "PKUP" */
#define POCKETRL_REPLY_MAGIC 0x45524B50ul /* "PKRE" */
#define POCKETRL_MOST_RECORDS 10000 /* in one upload */
#define POCKETRL_MOST_NUMBER 1e12f /* the size of a reward or a reading */
#define POCKETRL_SPREAD 0.1f /* of the noise on a range, as a share of it */

/* The server's own summary of the records that it has stored. The client only hands it back. */
typedef struct POCKETRL_ALIAS {
    pocketrl_u32 words[10];
} pocketrl_note;

typedef pocketrl_u64 pocketrl_id; /* below 2^53, so that a double holds it */

enum {
    POCKETRL_REWARDED = 1,
    POCKETRL_DEFAULTED = 2, /* its reward never came */
    POCKETRL_ENDED = 4, /* no decision, but an episode's last observation */
    POCKETRL_CUT = 8, /* the same, where more could have been earned */
    POCKETRL_GAP = 16 /* the record after it was lost */
};

/* The action's numbers, a bit for each output that was allowed, and the readings follow it. */
typedef struct POCKETRL_ALIAS {
    pocketrl_u32 checksum, flags, id[2], time, release;
    float probability, reward;
} pocketrl_record;

#define POCKETRL_RECORD_BYTES(readings, outputs, actions)                                          \
    (sizeof(pocketrl_record) + 4 * ((size_t)(actions) + ((size_t)(outputs) + 31) / 32 + (readings)))

typedef struct POCKETRL_ALIAS {
    pocketrl_seal seal;
    pocketrl_u32 fit, policy_room, capacity; /* bytes for a policy; records in the ring */
    pocketrl_u32 first, count, dropped;
    pocketrl_u32 stream, uploads, last_id[2];
    pocketrl_u32 clock, random;
    pocketrl_u32 built_in, has_policy; /* the first is the checksum of the app's own */
    pocketrl_u32 release; /* the fleet's number for the policy that acts, or 0 */
    float epsilon;
    pocketrl_note note;
} pocketrl_ledger;

/* The description follows it, and then the records. The last only shows what came next. */
typedef struct POCKETRL_ALIAS {
    pocketrl_seal seal;
    pocketrl_u32 stream, upload;
    pocketrl_u32 policy, policy_room, work_room; /* the first is its checksum */
    pocketrl_u32 backlog, dropped, reward_wait, description_bytes;
    pocketrl_note note;
} pocketrl_upload_head;

/* A policy follows it, unless the device has that one, or `status` says why it cannot. Release 0 is
 * the built-in policy. */
typedef struct POCKETRL_ALIAS {
    pocketrl_seal seal;
    pocketrl_u32 stream, upload;
    pocketrl_u32 stored_id[2], highest_id[2]; /* of this upload, and of any */
    pocketrl_u32 status, release;
    float epsilon;
    pocketrl_note note;
} pocketrl_reply_head;

typedef struct {
    /* The app may set these after opening. */
    pocketrl_u32 reward_wait; /* seconds, after which `default_reward` stands in */
    float default_reward;
    float epsilon; /* the chance of a random action. Below 0, the fleet's is used */

    pocketrl_ledger *ledger;
    const pocketrl_head *built_in, *policy;
    pocketrl_u32 record_bytes, room;
    pocketrl_state state;
} pocketrl_client;

static inline pocketrl_id pocketrl_get_id(const pocketrl_u32 *halves)
{
    return (pocketrl_id)halves[1] << 32 | halves[0];
}

static inline void pocketrl_put_id(pocketrl_u32 *halves, pocketrl_id id)
{
    halves[0] = (pocketrl_u32)id, halves[1] = (pocketrl_u32)(id >> 32);
}

static inline void pocketrl_put_seal(pocketrl_seal *seal, pocketrl_u32 magic, size_t size)
{
    seal->magic = magic, seal->format = POCKETRL_FORMAT, seal->size = (pocketrl_u32)size;
    seal->checksum = pocketrl_crc(0, seal + 1, size - sizeof *seal);
}

static inline void pocketrl_commit(pocketrl_ledger *ledger)
{
    pocketrl_put_seal(&ledger->seal, POCKETRL_LEDGER_MAGIC, sizeof *ledger);
}

/* Number 0 is the oldest. */
static inline pocketrl_record *pocketrl_record_at(const pocketrl_client *client,
                                                  pocketrl_u32 number)
{
    pocketrl_ledger *ledger = client->ledger;
    pocketrl_u32 *ring = (pocketrl_u32 *)(ledger + 1) + ledger->policy_room / 4;
    const size_t place = (ledger->first + number) % ledger->capacity;
    return (pocketrl_record *)(ring + place * (client->record_bytes / 4));
}

static inline pocketrl_u32 pocketrl_record_crc(const pocketrl_client *client,
                                               const pocketrl_record *record)
{
    return pocketrl_crc(0, (const char *)record + 4, client->record_bytes - 4);
}

static inline void pocketrl_flag(const pocketrl_client *client, pocketrl_record *record,
                                 pocketrl_u32 flags)
{
    record->flags |= flags, record->checksum = pocketrl_record_crc(client, record);
}

static inline void pocketrl_drop_oldest(pocketrl_ledger *ledger)
{
    ledger->first = (ledger->first + 1) % ledger->capacity, ledger->count--;
}

/* 32 random bits: a Weyl sequence, mixed by multiplying and shifting. */
static inline pocketrl_u32 pocketrl_draw(pocketrl_ledger *ledger)
{
    pocketrl_u32 x = ledger->random += 0x9E3779B9u;
    x = (x ^ x >> 16) * 0x85EBCA6Bu;
    x = (x ^ x >> 13) * 0xC2B2AE35u;
    return x ^ x >> 16;
}

static inline float pocketrl_uniform(pocketrl_ledger *ledger)
{
    return (float)(pocketrl_draw(ledger) >> 8) / 16777216.0f;
}

/* Leaves out the records that are damaged or out of order. */
static inline void pocketrl_salvage(const pocketrl_client *client)
{
    pocketrl_ledger *ledger = client->ledger;
    pocketrl_u32 k, kept = 0;
    pocketrl_id last = 0;
    for (k = 0; k < ledger->count; k++) {
        const pocketrl_record *record = pocketrl_record_at(client, k);
        const pocketrl_id id = pocketrl_get_id(record->id);
        if (record->checksum == pocketrl_record_crc(client, record) && id > last &&
            id <= pocketrl_get_id(ledger->last_id)) {
            memmove(pocketrl_record_at(client, kept++), record, client->record_bytes);
            last = id;
        } else if (kept) {
            pocketrl_flag(client, pocketrl_record_at(client, kept - 1), POCKETRL_GAP);
        }
    }
    ledger->dropped += ledger->count - kept, ledger->count = kept;
}

static inline void pocketrl_reverse(pocketrl_u32 *first, pocketrl_u32 *end)
{
    for (; end - first > 1; first++) {
        const pocketrl_u32 word = *first;
        *first = *--end, *end = word;
    }
}

/* Lays the buffer out for a build with other sizes. It keeps the newest records that fit. */
static inline void pocketrl_rearrange(pocketrl_ledger *ledger, size_t record_bytes,
                                      pocketrl_u32 policy_room, pocketrl_u32 capacity)
{
    const size_t words = record_bytes / 4;
    pocketrl_u32 *const after = (pocketrl_u32 *)(ledger + 1);
    pocketrl_u32 *const ring = after + ledger->policy_room / 4, *oldest;
    while (ledger->count > capacity) pocketrl_drop_oldest(ledger), ledger->dropped++;
    /* Three reversals turn the ring in place, until the oldest record is its first. */
    oldest = ring + ledger->first * words;
    pocketrl_reverse(ring, oldest);
    pocketrl_reverse(oldest, ring + ledger->capacity * words);
    pocketrl_reverse(ring, ring + ledger->capacity * words);
    memmove(after + policy_room / 4, ring, ledger->count * record_bytes);
    ledger->first = 0, ledger->policy_room = policy_room, ledger->capacity = capacity;
}

/* Carries on with what the buffer holds, or starts anew if that is nothing for this policy. */
static inline int pocketrl_open(pocketrl_client *client, const pocketrl_head *built_in,
                                pocketrl_u32 room, void *buffer, size_t size,
                                pocketrl_u32 policy_room, pocketrl_u32 seed)
{
    const pocketrl_shape *shape = &built_in->shape;
    const size_t each = POCKETRL_RECORD_BYTES(shape->readings, shape->outputs, shape->actions);
    const int status =
        pocketrl_check_seal(buffer, size, POCKETRL_LEDGER_MAGIC, sizeof(pocketrl_ledger));
    pocketrl_ledger *ledger = (pocketrl_ledger *)buffer;
    pocketrl_u32 capacity;
    if (status == POCKETRL_UNALIGNED || status == POCKETRL_NEWER) return status;
    policy_room -= policy_room % 4;
    if (size < sizeof *ledger + (pocketrl_u64)policy_room + 2 * each) return POCKETRL_NO_ROOM;
    capacity = (pocketrl_u32)((size - sizeof *ledger - policy_room) / each);
    if (status || ledger->fit != shape->fit || ledger->policy_room % 4 || ledger->capacity < 2 ||
        ledger->first >= ledger->capacity || ledger->count > ledger->capacity) {
        memset(ledger, 0, sizeof *ledger);
        ledger->fit = shape->fit, ledger->policy_room = policy_room, ledger->capacity = capacity;
        ledger->stream = seed, ledger->epsilon = 0.04f;
    } else if (sizeof *ledger + ledger->policy_room + (pocketrl_u64)ledger->capacity * each >
               size) {
        return POCKETRL_NO_ROOM;
    } else if (ledger->policy_room != policy_room || ledger->capacity != capacity) {
        pocketrl_rearrange(ledger, each, policy_room, capacity);
    }
    memset(client, 0, sizeof *client);
    client->reward_wait = 24 * 3600ul, client->epsilon = -1;
    client->ledger = ledger, client->record_bytes = (pocketrl_u32)each, client->room = room;
    /* A new build of the app may read more categories than the policy of the old one knows. */
    if (ledger->built_in != built_in->seal.checksum ||
        (ledger->has_policy && pocketrl_check(ledger + 1, ledger->policy_room, shape, room)))
        ledger->has_policy = ledger->release = 0;
    ledger->built_in = built_in->seal.checksum, client->built_in = built_in;
    client->policy = ledger->has_policy ? (const pocketrl_head *)(ledger + 1) : built_in;
    ledger->random ^= pocketrl_crc(0, &seed, sizeof seed);
    pocketrl_salvage(client);
    pocketrl_commit(ledger);
    return POCKETRL_OK;
}

static inline int pocketrl_is_modest(float x)
{
    return pocketrl_is_finite(x) && x >= -POCKETRL_MOST_NUMBER && x <= POCKETRL_MOST_NUMBER;
}

/* Whether the server would take these readings. It encodes them into the work area. */
static inline int pocketrl_can_record(const pocketrl_client *client, pocketrl_f32 *work,
                                      const float *observation)
{
    const pocketrl_head *head = client->policy;
    pocketrl_u32 k;
    for (k = 0; k < head->shape.readings; k++)
        if (!pocketrl_is_modest(observation[k])) return 0;
    return pocketrl_encode(head, observation, 0, work + head->inputs_at);
}

/* Adds a record, in place of the oldest if the ring is full. The caller flags and commits it. */
static inline pocketrl_record *pocketrl_append(const pocketrl_client *client,
                                               const float *observation, const unsigned char *mask,
                                               pocketrl_u32 now)
{
    const pocketrl_shape *shape = &client->policy->shape;
    pocketrl_ledger *ledger = client->ledger;
    const pocketrl_id next = pocketrl_get_id(ledger->last_id) + 1, timed = (pocketrl_id)now << 10;
    pocketrl_record *record;
    pocketrl_u32 k, *legal;
    if (ledger->count == ledger->capacity) pocketrl_drop_oldest(ledger), ledger->dropped++;
    record = pocketrl_record_at(client, ledger->count++);
    memset(record, 0, client->record_bytes);
    pocketrl_put_id(ledger->last_id, next > timed ? next : timed);
    memcpy(record->id, ledger->last_id, sizeof record->id);
    record->time = ledger->clock = now, record->release = ledger->release;
    legal = (pocketrl_u32 *)(record + 1) + shape->actions;
    for (k = 0; k < shape->outputs; k++)
        legal[k / 32] |= (pocketrl_u32)pocketrl_is_legal(client->policy, observation, mask, k)
                         << k % 32;
    memcpy(legal + (shape->outputs + 31) / 32, observation, 4 * (size_t)shape->readings);
    return record;
}

/* Takes one of the best choices or, with chance epsilon, any that is allowed. Returns its chance.
 */
static inline float pocketrl_explore_choices(pocketrl_ledger *ledger, float epsilon,
                                             const pocketrl_f32 *scores, pocketrl_u32 choices,
                                             const pocketrl_u32 *legal, pocketrl_f32 *chosen)
{
    const int explores = pocketrl_uniform(ledger) < epsilon;
    pocketrl_u32 k, allowed = 0, best = 0, met = 0, choice = 0;
    float top = 0;
    for (k = 0; k < choices; k++)
        if (legal[k / 32] >> k % 32 & 1 && (!allowed++ || scores[k] > top)) top = scores[k];
    for (k = 0; k < choices; k++)
        if (legal[k / 32] >> k % 32 & 1) {
            best += scores[k] >= top;
            if ((explores || scores[k] >= top) && pocketrl_draw(ledger) % ++met == 0) choice = k;
        }
    *chosen = (float)choice;
    return epsilon / (float)allowed + (scores[choice] >= top ? (1 - epsilon) / (float)best : 0);
}

/* Moves each number within a window round the best or, with chance epsilon, anywhere in its range.
 * Returns the density. With an epsilon of 0 nothing moves, and there is none. */
static inline float pocketrl_explore_ranges(pocketrl_ledger *ledger, float epsilon,
                                            const pocketrl_head *head, pocketrl_f32 *chosen)
{
    const int explores = pocketrl_uniform(ledger) < epsilon;
    float anywhere = epsilon, nearby = 1 - epsilon;
    pocketrl_u32 k;
    for (k = 0; epsilon > 0 && k < head->shape.actions; k++) {
        const pocketrl_action *part = pocketrl_actions(head) + k;
        const float range = part->high - part->low, window = POCKETRL_SPREAD * range;
        const float from = pocketrl_clip(chosen[k] - window / 2, part->low, part->high - window);
        const float share = pocketrl_uniform(ledger);
        if (!(range > 0)) continue;
        chosen[k] =
            pocketrl_bound(part, explores ? part->low + share * range : from + share * window);
        if (explores && (chosen[k] < from || chosen[k] > from + window)) nearby = 0;
        anywhere /= range, nearby /= window;
    }
    return epsilon > 0 ? pocketrl_clip(anywhere + nearby, 0, POCKETRL_MOST_NUMBER) : 0;
}

static inline int pocketrl_decide(pocketrl_client *client, pocketrl_f32 *work,
                                  const float *observation, const unsigned char *mask,
                                  pocketrl_u32 now, float *action, pocketrl_id *id)
{
    const pocketrl_head *head = client->policy;
    const pocketrl_action *part = pocketrl_actions(head);
    pocketrl_ledger *ledger = client->ledger;
    const float epsilon =
        pocketrl_clip(client->epsilon < 0 ? ledger->epsilon : client->epsilon, 0, 1);
    pocketrl_record *record;
    pocketrl_f32 *chosen;
    int status = POCKETRL_BAD_READING;
    if (pocketrl_can_record(client, work, observation))
        status =
            pocketrl_act(head, &client->state, work, client->room, observation, 1, mask, action);
    if (status) return status;
    record = pocketrl_append(client, observation, part->choices ? mask : NULL, now);
    chosen = (pocketrl_f32 *)(record + 1);
    if (part->choices) {
        record->probability = pocketrl_explore_choices(
            ledger, epsilon, work + client->state.outputs_at, part->choices,
            (const pocketrl_u32 *)chosen + head->shape.actions, chosen);
        *action = part->centre + *chosen;
    } else {
        record->probability = pocketrl_explore_ranges(ledger, epsilon, head, action);
        memcpy(chosen, action, 4 * (size_t)head->shape.actions);
    }
    pocketrl_flag(client, record, 0);
    pocketrl_commit(ledger);
    if (id) *id = pocketrl_get_id(record->id);
    return POCKETRL_OK;
}

static inline int pocketrl_is_settled(const pocketrl_record *record)
{
    return (record->flags &
            (POCKETRL_REWARDED | POCKETRL_DEFAULTED | POCKETRL_ENDED | POCKETRL_CUT)) != 0;
}

static inline int pocketrl_reward(const pocketrl_client *client, pocketrl_id id, float reward)
{
    pocketrl_u32 k = client->ledger->count;
    if (!pocketrl_is_modest(reward)) return POCKETRL_BAD_READING;
    while (k--) {
        pocketrl_record *record = pocketrl_record_at(client, k);
        if (pocketrl_get_id(record->id) != id || pocketrl_is_settled(record)) continue;
        record->reward = reward;
        pocketrl_flag(client, record, POCKETRL_REWARDED);
        return POCKETRL_OK;
    }
    return POCKETRL_UNKNOWN_ID;
}

static inline int pocketrl_end(pocketrl_client *client, pocketrl_f32 *work,
                               const float *observation, pocketrl_u32 now, int cut_off)
{
    if (!pocketrl_can_record(client, work, observation)) return POCKETRL_BAD_READING;
    pocketrl_flag(client, pocketrl_append(client, observation, NULL, now),
                  cut_off ? POCKETRL_CUT : POCKETRL_ENDED);
    pocketrl_commit(client->ledger);
    client->state.remembers = 0;
    return POCKETRL_OK;
}

static inline pocketrl_u32 pocketrl_apart(pocketrl_u32 a, pocketrl_u32 b)
{
    return a > b ? a - b : b - a;
}

/* Writes the oldest records whose rewards are settled, as many as fit. Returns the bytes written,
 * or 0 if `bytes` is unaligned or has no room for two records. */
static inline size_t pocketrl_upload(const pocketrl_client *client, const void *description,
                                     size_t description_bytes, pocketrl_u32 now, void *bytes,
                                     size_t room)
{
    pocketrl_ledger *ledger = client->ledger;
    pocketrl_upload_head *head = (pocketrl_upload_head *)bytes;
    size_t size = sizeof *head + description_bytes;
    pocketrl_u32 sent = 0;
    if ((size_t)bytes % 4 || room < size + 2 * client->record_bytes) return 0;
    while (sent < ledger->count && sent < POCKETRL_MOST_RECORDS &&
           room - size >= client->record_bytes) {
        pocketrl_record *record = pocketrl_record_at(client, sent++);
        /* This call's time and the last's must agree, so that one wrong clock loses no reward. */
        if (!pocketrl_is_settled(record) &&
            pocketrl_apart(now, record->time) >= client->reward_wait &&
            pocketrl_apart(ledger->clock, record->time) >= client->reward_wait) {
            record->reward = client->default_reward;
            pocketrl_flag(client, record, POCKETRL_DEFAULTED);
        }
        memcpy((char *)bytes + size, record, client->record_bytes);
        size += client->record_bytes;
        if (!pocketrl_is_settled(record)) break;
    }
    head->stream = ledger->stream, head->upload = ++ledger->uploads;
    head->policy = client->policy->seal.checksum;
    head->policy_room = ledger->policy_room, head->work_room = client->room;
    head->backlog = ledger->count - sent, head->reward_wait = client->reward_wait;
    head->dropped = ledger->dropped, head->note = ledger->note;
    head->description_bytes = (pocketrl_u32)description_bytes;
    memcpy(head + 1, description, description_bytes);
    pocketrl_put_seal(&head->seal, POCKETRL_UPLOAD_MAGIC, size);
    ledger->clock = now;
    pocketrl_commit(ledger);
    return size;
}

/* Forgets what the server has stored, and takes its policy. Only the last upload's counts. */
static inline int pocketrl_reply(pocketrl_client *client, const void *bytes, size_t size)
{
    const pocketrl_reply_head *reply = (const pocketrl_reply_head *)bytes;
    pocketrl_ledger *ledger = client->ledger;
    int status = pocketrl_check_seal(bytes, size, POCKETRL_REPLY_MAGIC, sizeof *reply);
    pocketrl_id stored, highest;
    if (status) return status;
    if (reply->stream != ledger->stream || reply->upload != ledger->uploads) return POCKETRL_MISFIT;
    stored = pocketrl_get_id(reply->stored_id), highest = pocketrl_get_id(reply->highest_id);
    size = reply->seal.size - sizeof *reply;
    if (highest >> 52 || !pocketrl_is_finite(reply->epsilon) || reply->status > POCKETRL_NO_ROOM ||
        (size && !reply->release))
        return POCKETRL_DAMAGED;
    status = (int)reply->status;
    if (size) status = pocketrl_check(reply + 1, size, &client->policy->shape, client->room);
    if (size > ledger->policy_room && !status) status = POCKETRL_NO_ROOM;
    if (status == POCKETRL_DAMAGED) return status;
    while (ledger->count && pocketrl_get_id(pocketrl_record_at(client, 0)->id) <= stored)
        pocketrl_drop_oldest(ledger);
    /* A device with no clock that has lost its buffer would otherwise use old ids again. */
    if (highest > pocketrl_get_id(ledger->last_id)) pocketrl_put_id(ledger->last_id, highest);
    if (!status) {
        memcpy(ledger + 1, reply + 1, size);
        ledger->release = reply->release;
        ledger->has_policy = size || (ledger->has_policy && reply->release);
        client->policy =
            ledger->has_policy ? (const pocketrl_head *)(ledger + 1) : client->built_in;
    }
    ledger->epsilon = reply->epsilon, ledger->note = reply->note;
    pocketrl_commit(ledger);
    return status;
}

#endif
