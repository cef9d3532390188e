"""Headless Chromium, kept off the network."""

import os
import shutil
import subprocess


def rendered(url, profile, *extra):
    """Return a page's DOM after Chromium has loaded it."""
    root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [
        shutil.which("chromium"),
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={profile}",
        *["--no-sandbox"] * root,
        *extra,
        "--dump-dom",
        url,
    ]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=90).stdout
