"""Plays a card from an archive of `make test-gpu`, in place of the stand-ins for the driver.

As nvidia-smi: python replay.py ARCHIVE ARGUMENT...
As NVML: pynvml.nvmlLib = Library(Archive(path), stage, program)

A question gets the answers that it got in that stage and program, in their order, and then the last
again. One that wasn't asked there gets its first answer from anywhere. Nothing is made up.
With a `moment`, the card stays as it was then.
"""

import csv
import ctypes
import json
import os
import sys
from collections import defaultdict, deque
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "scripts"))

from gpu_test import nvml_recorder, smi_recorder
from gpu_test.archive import Archive
from gpu_test.nvml_recorder import encode

FIELD_VALUES = "nvmlDeviceGetFieldValues"
NO_DATA = 21


def this_stage():
    return Path(os.environ.get("GPU_TEST_RECORDS", "")).name


def nvidia_smi(archive, arguments, stage=""):
    """The record of its answer; None if there is none."""
    stages = sorted(archive.manifest["stages"], key=lambda name: name != stage)
    records = (r for name in stages for r in archive.lines(f"{name}/{smi_recorder.RECORDS}"))
    return next((record for record in records if record["arguments"] == arguments), None)


def moment_under_load(archive):
    rows = csv.DictReader(archive.files["report/run/samples.csv"].splitlines())
    times = [float(row["time"]) for row in rows if row["phase"] == "sustained"]
    return times[len(times) // 2]


def decode(value, place):
    """Puts a recorded answer where the library would have."""
    place = getattr(place, "_obj", place)
    if isinstance(place, ctypes._Pointer):
        name = value["handle"]
        # Any address will do, if it is the same for one name.
        ctypes.c_size_t.from_buffer(place).value = hash(("handle", name)) % (1 << 47) | 1
        nvml_recorder.name_handle(place, name)
    elif isinstance(place, ctypes.Union):
        ctypes.memmove(ctypes.byref(place), bytes.fromhex(value["bytes"]), ctypes.sizeof(place))
    elif isinstance(value, dict | list):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(part, dict | list):
                decode(part, getattr(place, name) if isinstance(name, str) else place[name])
            elif isinstance(name, str):
                setattr(place, name, part)
            else:
                place[name] = part
    else:
        place.value = value.encode() if isinstance(value, str) else value


def questions(call):
    """Each question with its status and answer. Fields are apart, to be asked in any company."""
    given, answer = call["given"], call["answer"]
    if call["function"] != FIELD_VALUES:
        yield json.dumps([call["function"], given]), call["status"], answer
        return
    for field in answer[2] or given[2]:
        asked = [FIELD_VALUES, given[0], field["fieldId"], field["scopeId"]]
        yield json.dumps(asked), call["status"], field


class Library:
    def __init__(self, archive, stage="", program="", moment=None):
        # The questions that had no answer, each of which got NVML_ERROR_NO_DATA.
        self.unrecorded = []
        self._absent, self._anywhere, self._here = set(), {}, defaultdict(deque)
        for name in archive.manifest["stages"]:
            for call in archive.lines(f"{name}/{nvml_recorder.RECORDS}"):
                if "given" not in call:
                    self._absent.add(call["function"])
                    continue
                for question, *answer in questions(call):
                    self._anywhere.setdefault(question, answer)
                    if (name, call["program"]) != (stage, program):
                        continue
                    if moment is None or question not in self._here:
                        self._here[question].append(answer)
                    elif call["time"] <= moment:
                        self._here[question][0] = answer

    @classmethod
    def in_place_of_this_process(cls, path):
        archive, stage = Archive(path), this_stage()
        # A new burn-in keeps its own time, so answers in order would drift out of their phases.
        moment = moment_under_load(archive) if stage == "burn-in" else None
        return cls(archive, stage, nvml_recorder.this_program(), moment)

    def __getattr__(self, function):
        if function in self._absent:
            raise AttributeError(function)
        if function == "nvmlErrorString":
            return lambda code: b"Unknown Error"
        return lambda *arguments: self._call(function, arguments)

    def _call(self, function, arguments):
        given = [encode(argument) for argument in arguments]
        call = {"function": function, "given": given, "answer": given, "status": 0}
        answers = [self._answer(question) for question, *_ in questions(call)]
        if function != FIELD_VALUES:
            ((status, values),) = answers
            places = arguments
        else:
            status = max((status for status, field in answers if field), default=0)
            values = [field or {"nvmlReturn": NO_DATA} for _, field in answers]
            places = arguments[2]._obj
        for value, place in zip(values or (), places, strict=False):
            if value is not None:
                decode(value, place)
        return status

    def _answer(self, question):
        if answers := self._here.get(question):
            return answers.popleft() if len(answers) > 1 else answers[0]
        if question not in self._anywhere:
            self.unrecorded.append(question)
        return self._anywhere.get(question, (NO_DATA, None))


if __name__ == "__main__":
    if not (record := nvidia_smi(Archive(sys.argv[1]), sys.argv[2:], this_stage())):
        sys.exit(f"The archive has no answer to nvidia-smi {' '.join(sys.argv[2:])}")
    print(record["stdout"], end="")
    print(record["stderr"], end="", file=sys.stderr)
    sys.exit(record["status"])
