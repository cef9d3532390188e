"""Fetches pocketrl-device's files from the main package, which lies outside this folder."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        is_sdist = (here / "PKG-INFO").exists()  # which holds its own copy of them
        top = here if is_sdist else here.parents[1]
        package = "pocketrl" if self.target_name == "wheel" else "src/pocketrl"
        files = {top / "src/pocketrl" / part: f"{package}/{part}" for part in self.config["parts"]}
        if self.target_name == "wheel":
            build_data["extra_metadata"][str(top / "LICENSE")] = "LICENSE"
        else:
            files[top / "LICENSE"] = "LICENSE"
        build_data["force_include"].update({str(source): to for source, to in files.items()})
