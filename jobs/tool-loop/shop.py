"""Tools for a shop's assistant. The model is shown each signature and docstring."""

from typing import Literal

PARTS = {
    "bolt": {"in_stock": 1200, "grams": 15},
    "hinge": {"in_stock": 35, "grams": 120},
    "bracket": {"in_stock": 0, "grams": 300},
}


def stock(part: str) -> dict[str, int]:
    """How many of a part are in stock, and what one weighs."""
    if part not in PARTS:
        raise ValueError(f"no such part; there are only {', '.join(PARTS)}")
    return PARTS[part]


async def shipping(grams: int, speed: Literal["standard", "express"] = "standard") -> float:
    """The price in euros of sending a parcel."""
    return round((4 if speed == "standard" else 9) + grams / 1000, 2)
