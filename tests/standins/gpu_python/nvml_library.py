"""Stands in for libnvidia-ml.so.1, beneath the real nvidia-ml-py."""

import ctypes
import json
import time
from pathlib import Path

import pynvml

NOT_SUPPORTED, LOST = pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_GPU_IS_LOST
SINCE_535 = ("GetCurrentClocksEventReasons", "GetMarginTemperature")
THRESHOLDS = {
    pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN: "slowdown_celsius",
    pynvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX: "max_celsius",
    pynvml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX: "max_memory_celsius",
}
COUNTERS = {
    pynvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP: "power_cap_ms",
    pynvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN: "sw_thermal_ms",
    pynvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN: "hw_thermal_ms",
    pynvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN: "power_brake_ms",
}
ECC = {
    pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED: "ecc_corrected",
    pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED: "ecc_uncorrected",
}
# What each query answers, from the card and the query's other arguments.
QUERIES = {
    "GetUUID": lambda card, *_: card["uuid"],
    "GetName": lambda card, *_: card["name"],
    "GetSerial": lambda card, *_: None,
    "GetVbiosVersion": lambda card, *_: "94.02.42.00.A9",
    "GetPciInfo_v3": lambda card: {"bus": int(card["pci"][5:7], 16)},
    "GetMemoryInfo": lambda card: {
        "total": card["memory_mib"] << 20,
        "used": card["used_mib"] << 20,
    },
    "GetTemperature": lambda card, _: card["celsius"],
    "GetMarginTemperature": lambda card: (
        card["margin_celsius"] and {"marginTemperature": card["margin_celsius"]}
    ),
    "GetTemperatureThreshold": lambda card, which: card[THRESHOLDS[which.value]],
    "GetUtilizationRates": lambda card: {"gpu": card.get("busy_percent", 100)},
    "GetClockInfo": lambda card, clock: (
        card["sm_mhz"] if clock.value == pynvml.NVML_CLOCK_SM else 9501
    ),
    "GetMaxClockInfo": lambda card, _: card["max_sm_mhz"],
    "GetPowerUsage": lambda card: int(1000 * card["watts"]),
    "GetEnforcedPowerLimit": lambda card: 1000 * card["limit_watts"],
    "GetPowerManagementDefaultLimit": lambda card: 1000 * card["default_limit_watts"],
    "GetCurrentClocksEventReasons": lambda card: card["reasons"],
    "GetCurrentClocksThrottleReasons": lambda card: card["reasons"],
    "GetTotalEccErrors": lambda card, kind, _: card[ECC[kind.value]],
    "GetCurrPcieLinkGeneration": lambda card: card["link_generation"],
    "GetMaxPcieLinkGeneration": lambda card: card["link_generation"],
    "GetCurrPcieLinkWidth": lambda card: card["link_width"],
    "GetMaxPcieLinkWidth": lambda card: 16,
    "GetPcieReplayCounter": lambda card: 0,
}
POINTER = type(ctypes.byref(ctypes.c_int()))


def pci_tree(cards, root):
    for card in cards:
        port = root / "devices" / card["port"]
        (port / card["pci"]).mkdir(parents=True)
        (port / "vendor").write_text("0x1022\n")
        (port / "max_link_width").write_text(f"{card['slot_width']}\n")
        (root / card["pci"]).symlink_to(port / card["pci"])
    return root


def answer(value, place):
    if value is None:
        return NOT_SUPPORTED
    place = getattr(place, "_obj", place)
    if isinstance(value, dict):
        for name, part in value.items():
            setattr(place, name, part)
    else:
        place.value = value.encode() if isinstance(value, str) else value
    return 0


class Library:
    def __init__(self, cards):
        self.cards = cards
        self.now = [dict(card) for card in cards]
        self.seconds_sustained = [0] * len(cards)

    def __getattr__(self, function):
        name = function.removeprefix("nvmlDevice")
        if name in SINCE_535 and all(card["old_driver"] for card in self.cards):
            raise AttributeError(function)
        own = getattr(Library, name, None)
        if not (own or name in QUERIES):
            raise AttributeError(function)

        def call(handle, *arguments):
            index = ctypes.addressof(handle.contents) - 1
            if name == "GetUtilizationRates":
                self.advance(index)
            card = self.now[index]
            if card["fault"] == "falls off the bus":
                return LOST
            if card["fault"] == "hangs the driver":
                time.sleep(600)
            if name in SINCE_535 and card["old_driver"]:
                return NOT_SUPPORTED
            if own:
                return own(card, *arguments)
            (place,) = (a for a in arguments if isinstance(a, (POINTER, ctypes.Array)))
            others = (argument for argument in arguments if argument is not place)
            return answer(QUERIES[name](card, *others), place)

        return call

    def advance(self, index):
        """Once a sample. The sampler works in the run's folder, which tells the phase."""
        events = map(json.loads, Path("events.jsonl").read_text().split("\n")[:-1])
        phase = [event["text"] for event in events if event["kind"] == "phase"][-1]
        card = dict(self.cards[index])
        self.seconds_sustained[index] += phase == "sustained"
        for overrides, since in (("under_load", 3), ("later", 6)):
            if self.seconds_sustained[index] >= since:
                card |= card.get(overrides, {})
        if phase not in ("ramp", "pulses", "sustained"):
            card |= {"watts": card["idle_watts"], "sm_mhz": 210, "reasons": 0x1, "link_width": 8}
        if card.get("kernel") and not self.now[index].get("kernel"):
            with Path("../../dev/kmsg").open("a") as log:
                log.write(f"4,1,1,-;{card['kernel'].format(address=card['pci'][:-2], **card)}\n")
        self.now[index] = card

    def nvmlInitWithFlags(self, flags):
        return 0

    def nvmlErrorString(self, code):
        return b"an error"

    def nvmlSystemGetDriverVersion(self, text, size):
        return answer("580.95.05", text)

    def nvmlDeviceGetCount_v2(self, count):
        return answer(len(self.cards), count)

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        ctypes.c_size_t.from_buffer(handle._obj).value = index.value + 1
        return 0

    @staticmethod
    def GetRemappedRows(card, corrected, uncorrected, pending, failed):
        return answer(card["remapped_uncorrected"], uncorrected)

    @staticmethod
    def GetFieldValues(card, count, fields):
        for field in fields._obj:
            if field.fieldId == pynvml.NVML_FI_DEV_MEMORY_TEMP:
                value = card["memory_celsius"]
            else:
                value = card.get(COUNTERS[field.fieldId], 0) * 10**6 if card["counters"] else None
            field.nvmlReturn = NOT_SUPPORTED if value is None else 0
            field.value.ullVal = value or 0
        return 0
