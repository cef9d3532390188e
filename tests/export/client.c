/* The thin client as a shared library, for ctypes. The policy and its description are given. */
#include "runtime.h"

#include "client.h"

enum { ROOM = 1024 };

typedef struct {
    pocketrl_client link;
    float work[ROOM];
} client;

int client_open(client *c, const void *policy, void *buffer, unsigned size, unsigned policy_room,
                unsigned seed)
{
    return pocketrl_open(&c->link, policy, ROOM, buffer, size, policy_room, seed);
}

void client_set(client *c, unsigned reward_wait, float default_reward, float epsilon)
{
    c->link.reward_wait = reward_wait, c->link.default_reward = default_reward;
    c->link.epsilon = epsilon;
}

int client_decide(client *c, const float *observation, const unsigned char *mask, unsigned now,
                  float *action, pocketrl_id *id)
{
    return pocketrl_decide(&c->link, c->work, observation, mask, now, action, id);
}

int client_reward(client *c, pocketrl_id id, float reward)
{
    return pocketrl_reward(&c->link, id, reward);
}

int client_end(client *c, const float *observation, unsigned now, int cut_off)
{
    return pocketrl_end(&c->link, c->work, observation, now, cut_off);
}

unsigned client_upload(client *c, const void *description, unsigned size, unsigned now, void *bytes,
                       unsigned room)
{
    return (unsigned)pocketrl_upload(&c->link, description, size, now, bytes, room);
}

int client_reply(client *c, const void *bytes, unsigned size)
{
    return pocketrl_reply(&c->link, bytes, size);
}

unsigned client_count(client *c) { return c->link.ledger->count; }
unsigned client_dropped(client *c) { return c->link.ledger->dropped; }
unsigned client_release(client *c) { return c->link.ledger->release; }
