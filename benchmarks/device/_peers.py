"""LinUCB and Vowpal Wabbit on the same tasks. They learn when the wait for a click closes."""

import numpy as np

from benchmarks.device._tasks import Catalogue, Messages

WAIT = 360  # decisions


def linucb(seed, bonus=0.5):
    task, rng = Messages(seed), np.random.default_rng(seed)
    users = np.hstack([task.users, np.ones((len(task.users), 1))])
    inverses, sums, chosen = np.stack([np.eye(17)] * 10), np.zeros((10, 17)), []
    for step, user in enumerate(users):
        if (old := step - WAIT) >= 0:
            lean = inverses[chosen[old]] @ users[old]
            inverses[chosen[old]] -= np.outer(lean, lean) / (1 + users[old] @ lean)
            sums[chosen[old]] += users[old] * (task.luck[old] < task.chances[old, chosen[old]])
        leans = inverses @ user
        scores = (leans * sums).sum(axis=1) + bonus * np.sqrt(leans @ user)
        chosen.append(int((scores + 1e-9 * rng.random(10)).argmax()))
    return task.chances[np.arange(len(users)), chosen].sum()


def _features(prefix, numbers):
    return " ".join(f"{prefix}{k}:{x:.4f}" for k, x in enumerate(numbers))


def _vowpal_wabbit(seed, task, offered, wait):
    import vowpalwabbit

    peer = vowpalwabbit.Workspace("--cb_explore_adf --squarecb -q UA --quiet")
    rng, lessons, clicks = np.random.default_rng(seed), [], 0.0
    for step, user in enumerate(task.users):
        lines = [f"shared |U {_features('u', user)}", *(f"|A {each}" for each in offered(step))]
        odds = np.array(peer.predict(lines))
        action = rng.choice(len(odds), p=odds / odds.sum())
        clicks += (chance := task.chances[step, action])
        lines[action + 1] = f"0:{-int(task.luck[step] < chance)}:{odds[action]} {lines[action + 1]}"
        lessons.append(lines)
        if step >= wait:
            peer.learn(lessons[step - wait])
    return clicks


def vowpal_wabbit_on_messages(seed):
    return _vowpal_wabbit(seed, Messages(seed), lambda step: [f"m{k}" for k in range(10)], WAIT)


def vowpal_wabbit_on_items(seed):
    task = Catalogue(seed)
    topics = [_features("z", topic) for topic in task.topics]
    return _vowpal_wabbit(seed, task, lambda step: [topics[k] for k in task.live[step]], 0)
