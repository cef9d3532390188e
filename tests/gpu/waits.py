"""Checks that a compiled program can be queued on a card whole.

XLA takes a branch, or a loop of unknown length, by copying its condition to the host and waiting.
Every callback but `buffer_callback` copies its arguments there.
"""

import re

WAITING = re.compile(r"\b(cond|while|(?:pure|io|debug)_callback|debug_print)\[")


def checked_jit(jit, function, **options):
    """`jit`, which looks through the program at its first call."""
    jitted, is_checked = jit(function, **options), False

    def call(*arguments):
        nonlocal is_checked
        if not is_checked:
            found = WAITING.search(str(jitted.trace(*arguments).jaxpr))
            assert not found, f"A {found[1]} in {function} makes the host wait for the card."
            is_checked = True
        return jitted(*arguments)

    return call
