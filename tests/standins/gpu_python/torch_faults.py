"""Makes real PyTorch behave like a faulty card, by wrapping its functions."""

import os
import time
from itertools import count

import torch
import torch.distributed as dist

PRODUCT_SECONDS = 0.02  # A real worker waits for its card, and leaves the CPU to others.
GOOD_PRODUCTS = 30


def wrap(owner, name):
    def replace(faulty):
        real = getattr(owner, name)
        setattr(owner, name, lambda *given, **named: faulty(real, *given, **named))

    return replace


def plant(card):
    fault = card["fault"]
    plant_in_products(fault)
    plant_in_memory(fault)
    plant_in_copies(fault)
    if fault == "blind comparison":
        wrap(torch, "ne")(lambda real, a, b, out: out.zero_())


def give_out(fault):
    if fault == "crash":
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    if fault == "killed":
        os.kill(os.getpid(), 9)
    if fault == "hang":
        time.sleep(600)


def plant_in_products(fault):
    numbers = count()

    @wrap(torch, "mm")
    def _(real, left, right, out):
        number = next(numbers)
        time.sleep(PRODUCT_SECONDS)
        if number >= GOOD_PRODUCTS:
            if fault == "kernel never runs":
                return out
            give_out(fault)
        real(left, right, out=out)
        if fault == "repeatably wrong":
            out[3, 4] += 1
        elif fault == "one flipped bit" and number == GOOD_PRODUCTS:
            out.view(torch.int32)[3, 4] ^= 1
        elif fault == "NaN" and number >= GOOD_PRODUCTS:
            out[3, 4] = torch.nan
        elif fault == "Inf from the start":
            out[3, 4] = torch.inf
        return out


def plant_in_memory(fault):
    blocks = []

    @wrap(torch, "empty")
    def _(real, *shape, **options):
        if len(shape) != 2 or options.get("dtype") != torch.int64:
            return real(*shape, **options)
        aliased = fault == "stuck address line" and len(blocks) & 16
        blocks.append(blocks[len(blocks) ^ 16] if aliased else real(*shape, **options))
        return blocks[-1]

    @wrap(torch, "bitwise_xor")
    def _(real, *operands, out):
        real(*operands, out=out)
        if fault == "stuck memory bit" and len(blocks) > 7 and out is blocks[7]:
            out[0, 5] |= 1 << 40
        return out


def plant_in_copies(fault):
    if fault == "bad host copy":

        @wrap(torch.Tensor, "copy_")
        def _(real, landed, sent):
            real(landed, sent)
            if landed.dim() == 1:
                landed[9] ^= 4
            return landed

    elif fault == "bad sender":

        @wrap(dist, "all_to_all_single")
        def _(real, landed, sent):
            sent[torch.arange(len(sent)) != dist.get_rank(), 0] ^= 1
            real(landed, sent)

    elif fault == "bad sum":
        wrap(dist, "all_reduce")(lambda real, terms: real(terms.add_(1)))
    elif fault == "exchange hangs":
        wrap(dist, "all_reduce")(lambda real, terms: time.sleep(600))
