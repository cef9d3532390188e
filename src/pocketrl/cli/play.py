"""`pocketrl play`."""

from pathlib import Path
from typing import Annotated

import typer

from pocketrl.cli.shared import Options, World, parse_pairs


def play(
    world: World,
    policy: Annotated[
        str | None,
        typer.Option(help="Watch a policy file, pretrained, or a baseline such as random."),
    ] = None,
    record: Annotated[
        Path | None,
        typer.Option(help="Write an episode to this GIF. With --policy, no window opens."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the first episode.")] = 0,
    fps: Annotated[
        float | None,
        typer.Option(min=1, max=1000, help="Frames a second, in place of the world's."),
    ] = None,
    size: Annotated[int, typer.Option(min=16, help="The GIF's longer side, at most.")] = 480,
    option: Options = None,
) -> None:
    """Play a world from the keyboard, watch a policy, or record a GIF."""
    from pocketrl.api.playing import Showing
    from pocketrl.report.clips import Clip
    from pocketrl.report.window import Moment, watch

    def announce(moment: Moment) -> None:
        typer.echo(f"{moment.result}: {moment}.")

    showing = Showing(world, policy, parse_pairs(option))
    fps = fps or showing.fps
    clip = Clip(record, fps, size) if record else None
    episodes = showing.episodes(seed, clip)
    if clip and policy:
        for moment in next(episodes):
            if moment.result:
                announce(moment)
    else:
        watch(showing.name, fps, episodes, showing.keyboard, announce)
    if clip:
        clip.save()
        typer.echo(f"Wrote {record}" + (f", at {clip.speed}x speed." if clip.speed > 1 else "."))
