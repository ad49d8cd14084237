"""NVIDIA cards by PCI device id and by the names that people type."""

import difflib
import re
from dataclasses import dataclass

from provision.errors import BadInput, did_you_mean


@dataclass(frozen=True)
class Architecture:
    name: str
    # Compute capability times ten, of the family's oldest member.
    sm: int
    device_ids: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class CardModel:
    name: str
    device_id: int
    # As nvidia-smi reports it, which with ECC on is less than the box says.
    memory_mib: int
    # Sold on boards where NVLink joins every card to every other.
    switched: bool = False


ARCHITECTURES = (
    Architecture("Maxwell", 50, ((0x1340, 0x1436), (0x1613, 0x1676), (0x174D, 0x17FD))),
    Architecture("Pascal", 60, ((0x15C2, 0x15FF), (0x1725, 0x172F), (0x1B00, 0x1D56))),
    Architecture("Volta", 70, ((0x1D81, 0x1DF6),)),
    Architecture("Turing", 75, ((0x1E02, 0x1FF9), (0x2182, 0x21D1))),
    Architecture("Ampere", 80, ((0x2080, 0x20FF), (0x2200, 0x223F), (0x2414, 0x25FB))),
    Architecture("Ada", 89, ((0x2681, 0x28F8),)),
    Architecture("Hopper", 90, ((0x2302, 0x23F0),)),
    Architecture("Blackwell", 100, ((0x2900, 0xFFFF),)),
)
NVSWITCH_IDS = (0x1AF1, 0x22A3)
_MODELS = {
    "m40": CardModel("Tesla M40", 0x17FD, 24576),
    "p100": CardModel("Tesla P100", 0x15F8, 16384),
    "p40": CardModel("Tesla P40", 0x1B38, 24576),
    "1080ti": CardModel("GTX 1080 Ti", 0x1B06, 11264),
    "v100": CardModel("Tesla V100 16 GB", 0x1DB4, 16384),
    "v10032gb": CardModel("Tesla V100 32 GB", 0x1DB6, 32768),
    "t4": CardModel("Tesla T4", 0x1EB8, 15360),
    "2080ti": CardModel("RTX 2080 Ti", 0x1E07, 11264),
    "titan": CardModel("Titan RTX", 0x1E02, 24576),
    "a100": CardModel("A100 SXM 80 GB", 0x20B2, 81920, switched=True),
    "a10040gb": CardModel("A100 SXM 40 GB", 0x20B0, 40960, switched=True),
    "a100pcie": CardModel("A100 PCIe 80 GB", 0x20B5, 81920),
    "a100pcie40gb": CardModel("A100 PCIe 40 GB", 0x20F1, 40960),
    "a30": CardModel("A30", 0x20B7, 24576),
    "a10": CardModel("A10", 0x2236, 23028),
    "a10g": CardModel("A10G", 0x2237, 23028),
    "a40": CardModel("A40", 0x2235, 46068),
    "a4000": CardModel("RTX A4000", 0x24B0, 16376),
    "a5000": CardModel("RTX A5000", 0x2231, 24564),
    "a6000": CardModel("RTX A6000", 0x2230, 49140),
    "3060": CardModel("RTX 3060", 0x2504, 12288),
    "3070": CardModel("RTX 3070", 0x2484, 8192),
    "3080": CardModel("RTX 3080", 0x2206, 10240),
    "3080ti": CardModel("RTX 3080 Ti", 0x2208, 12288),
    "3090": CardModel("RTX 3090", 0x2204, 24576),
    "3090ti": CardModel("RTX 3090 Ti", 0x2203, 24564),
    "4060ti16gb": CardModel("RTX 4060 Ti 16 GB", 0x2805, 16380),
    "4070": CardModel("RTX 4070", 0x2786, 12282),
    "4070ti": CardModel("RTX 4070 Ti", 0x2782, 12282),
    "4070tisuper": CardModel("RTX 4070 Ti Super", 0x2705, 16376),
    "4080": CardModel("RTX 4080", 0x2704, 16376),
    "4080super": CardModel("RTX 4080 Super", 0x2702, 16376),
    "4090": CardModel("RTX 4090", 0x2684, 24564),
    "6000ada": CardModel("RTX 6000 Ada", 0x26B1, 49140),
    "l4": CardModel("L4", 0x27B8, 23034),
    "l40": CardModel("L40", 0x26B5, 46068),
    "l40s": CardModel("L40S", 0x26B9, 46068),
    "h100": CardModel("H100 SXM", 0x2330, 81559, switched=True),
    "h100pcie": CardModel("H100 PCIe", 0x2331, 81559),
    "h100nvl": CardModel("H100 NVL", 0x2321, 95830),
    "h200": CardModel("H200", 0x2335, 143771, switched=True),
    "h200nvl": CardModel("H200 NVL", 0x233B, 143771),
    "b200": CardModel("B200", 0x2901, 183359, switched=True),
    "5070": CardModel("RTX 5070", 0x2F04, 12227),
    "5070ti": CardModel("RTX 5070 Ti", 0x2C05, 16303),
    "5080": CardModel("RTX 5080", 0x2C02, 16303),
    "5090": CardModel("RTX 5090", 0x2B85, 32607),
    "pro6000": CardModel("RTX PRO 6000", 0x2BB1, 97887),
}
_ALIASES = {"a10080gb": "a100", "a100sxm": "a100", "h100sxm": "h100", "h10080gb": "h100"}
_MOST_CARDS = 64


def architecture_of(device_id: int) -> Architecture | None:
    """None for a card that no supported driver runs."""
    for architecture in ARCHITECTURES:
        if any(first <= device_id <= last for first, last in architecture.device_ids):
            return architecture
    return None


def model_of(device_id: int) -> CardModel | None:
    return next((model for model in _MODELS.values() if model.device_id == device_id), None)


def _by_id(typed: str) -> CardModel | None:
    """One that is newer than the table has no known memory."""
    if not re.fullmatch(r"10de:[0-9a-f]{4}", typed):
        return None
    device_id = int(typed[-4:], 16)
    if architecture_of(device_id) is None:
        raise BadInput(f"no supported driver runs the device {typed}")
    return model_of(device_id) or CardModel(typed, device_id, 0)


def _hint(typed: str) -> str:
    """Names are so short that the nearest may be a quite different card."""
    near = difflib.get_close_matches(typed, _MODELS, cutoff=0.7)
    return did_you_mean(typed, near) or f" These are: {', '.join(_MODELS)}."


def parse_cards(text: str) -> list[int]:
    """The device id of each card in "3x3090", "2x RTX 3090, 1xP40" or "2x10de:2204"."""
    return [model.device_id for model in parse_models(text)]


def parse_models(text: str) -> list[CardModel]:
    cards = []
    for part in re.split(r"[,+]", text.lower().replace("\N{MULTIPLICATION SIGN}", "x")):
        typed = re.sub(r"\s|nvidia|geforce|rtx|gtx|tesla|-", "", part)
        count, model = re.fullmatch(r"(?:(\d+)x)?(.*)", typed).groups("1")  # type: ignore[union-attr]
        model = _ALIASES.get(model, model)
        found = _by_id(model) or _MODELS.get(model)
        if found is None:
            raise BadInput(f'"{part.strip()}" is not a known card.{_hint(model)}')
        if not 1 <= int(count) <= _MOST_CARDS:
            raise BadInput(f'"{part.strip()}": the count must be from 1 to {_MOST_CARDS}')
        cards += [found] * int(count)
    return cards
