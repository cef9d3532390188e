"""What the phone worlds share: the day's slots, the fields that real sensors also give, a chart."""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.policy import Field
from pocketrl.worlds.raster import Canvas, box

SLOTS = 48
FULL = 100.0

# Named and encoded as `pocketrl.device.sensors` has them.
BATTERY = Field("battery", low=0, high=100)
HOUR = Field("hour", categories=24)
MINUTE = Field("minute", low=0, high=59)

SLOT_WIDTH, HEIGHT, STRIP = 12.0, 300.0, 40.0
VIEW = (int(SLOTS * SLOT_WIDTH), int(HEIGHT))
PAPER, SHADE, CHARGE = 0xF4F1EA, 0xE4DCC8, 0x4C9A6A


@kernel
def show_day(slot: int, battery: float, out: np.ndarray) -> None:
    """Fill the first three readings: battery, hour and minute."""
    out[0], out[1], out[2] = battery, slot // 2 % 24, 30 * (slot % 2)


@kernel
def draw_slot(canvas: Canvas, slot: int, shaded: bool, battery: float) -> None:
    """Paint one slot's column: its background, and the charge as a bar above the bottom strip."""
    x, bar = slot * SLOT_WIDTH, (HEIGHT - STRIP) * battery / FULL
    box(canvas, x, 0.0, SLOT_WIDTH, HEIGHT, SHADE if shaded else PAPER)
    if battery > 0:
        box(canvas, x + 1, HEIGHT - STRIP - bar, SLOT_WIDTH - 2, bar, CHARGE)


@kernel
def draw_mark(canvas: Canvas, slot: int, share: float, colour: int) -> None:
    """Fill `share` of one slot's cell in the bottom strip."""
    height = (STRIP - 4) * share
    box(canvas, slot * SLOT_WIDTH + 1, HEIGHT - height, SLOT_WIDTH - 2, height, colour)
