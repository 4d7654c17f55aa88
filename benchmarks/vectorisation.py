"""Tells from the object code, for x86-64 or aarch64, whether each hot loop is vectorised.

The build must keep its symbols, as CMake's own folder or ``-Cinstall.strip=false`` does.
"""

import argparse
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

# Each kind of instruction, on whole registers of each instruction set.
X86 = {
    "multiply-add": r"vfn?m(add|sub)\d+p[sd]",
    "maximum": r"vpmaxs[dq]|vpcmpgtq",
    "comparison": r"vcmp\w*pd",
    "shift": r"vpsll[dq]",
}
PATTERNS = {
    "avx512": {kind: rf"({name}) .*%zmm" for kind, name in X86.items()},
    "avx2": {kind: rf"({name}) .*%ymm" for kind, name in X86.items()},
    # SSE2 has no fused multiply-add. With only two float64 lanes, compilers leave the scan scalar.
    "sse2": {
        "multiply-add": r"mulp[sd] ",
        "maximum": r"pcmpgtd ",
        "shift": r"psll[dq] ",
    },
    "neon": {
        "multiply-add": r"fml[as] v\d+\.(4s|2d)",
        "maximum": r"smax v\d+\.4s",
        "shift": r"shl v\d+\.(4s|2d)",
    },
}
BRANCH = re.compile(r"(j\w+|b|b\.\w+|[ct]bn?z|ret)( |$)")
STORE = re.compile(r"v?mov\w+ %[xyz]mm\d+,[^%]|st(u?r|p) q|st1 ")

# A loop's name, its module and function, and the instructions that one of its blocks must hold.
# Cython numbers the variants of a fused function: float32 is 0 and float64 is 1, and the kernel's
# combination comes before that.
LOOPS = [
    ("product tile, float32", "kernel/loops", "fuse_0_0.*_tile", "multiply-add", 12),
    ("product tile, float64", "kernel/loops", "fuse_0_1.*_tile", "multiply-add", 12),
    ("distance tile, float32", "kernel/loops", "fuse_1_0.*_tile", "multiply-add", 6),
    ("distance tile, float64", "kernel/loops", "fuse_1_1.*_tile", "multiply-add", 6),
    ("exponential, float32", "kernel/loops", "fuse_0_.*_transform", "shift", 1),
    ("exponential, float64", "kernel/loops", "fuse_1_.*_transform", "shift", 1),
    ("bound on a leaf", "kernel/loops", "fuse_1_0.*_bound", "shift", 1),
    ("gradient update, float32", "kernel/sum_loops", "fuse_0.*_accumulate", "multiply-add", 1),
    ("gradient update, float64", "kernel/sum_loops", "fuse_1.*_accumulate", "multiply-add", 1),
    ("scores, float32", "kernel/sum_loops", "fuse_0.*_project", "multiply-add", 4),
    ("scores, float64", "kernel/sum_loops", "fuse_1.*_project", "multiply-add", 4),
    ("SMO update", "smo/loops", "_smo(P|$)", "multiply-add", 1),
    ("SMO selection", "smo/loops", "_smo(P|$)", "maximum", 2),
    ("scan for violators", "smo/loops", "_scan", "comparison", 2),
    ("interior-point step", "smo/newton_loops", r"\dadvance", "multiply-add", 1),
    ("active-set product", "smo/newton_loops", r"\dproduct", "multiply-add", 1),
    ("active-set rotation", "smo/newton_loops", r"\dremove", "multiply-add", 1),
    ("linear score", "linear/loops", "_score_row", "multiply-add", 1),
    ("linear update", "linear/loops", "_add_row", "multiply-add", 1),
]


@cache
def disassemble(module, objdump):
    """The module's instruction set, and each function's blocks: its runs without a branch."""
    listing = subprocess.check_output([objdump, "-d", "--no-show-raw-insn", module], text=True)
    target = re.search(r"loops_(\w+)", module.name)[1]
    if target == "baseline":
        target = "neon" if re.search(r"file format.*(aarch64|arm64)", listing) else "sse2"
    functions = {}
    for name, body in re.findall(r"^\w+ <(.*)>:\n((?:.+\n)+)", listing, re.M):
        blocks = functions[name] = [[]]
        for line in body.splitlines():
            blocks[-1].append(" ".join(line.split()[1:]))
            if BRANCH.match(blocks[-1][-1]):
                blocks.append([])
    return target, functions


def count(pattern, block):
    return sum(bool(re.match(pattern, line)) for line in block)


def sums_in_registers(block, patterns):
    """Whether a block is not the exponential's, and does not write all its sums to memory."""
    stays = count(STORE, block) < count(patterns["multiply-add"], block)
    return stays and not count(patterns["shift"], block)


def check(core, objdump):
    """Yield each loop's instruction set and name, and what it lacks, if anything."""
    for name, source, function, kind, least in LOOPS:
        modules = sorted(core.glob(f"{source}_*.so")) + sorted(core.glob(f"{source}_*.pyd"))
        if not modules:
            sys.exit(f"{core} has no build of {source}")
        for module in modules:
            target, functions = disassemble(module, objdump)
            if kind not in PATTERNS[target]:
                continue
            blocks = [b for key in functions if re.search(function, key) for b in functions[key]]
            if not blocks:
                sys.exit(f"{module} has no function like {function!r}; was it stripped?")
            if "tile" in name:
                blocks = [block for block in blocks if sums_in_registers(block, PATTERNS[target])]
            found = max((count(PATTERNS[target][kind], block) for block in blocks), default=0)
            yield target, name, f"{found} of {least} x vector {kind}" if found < least else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("core", type=Path, help="a built svmfast/_core, or CMake's build/modules")
    parser.add_argument("--objdump", default="objdump", help="GNU objdump for the build's target")
    options = parser.parse_args()
    results = sorted(check(options.core, options.objdump))
    for target, name, lack in results:
        print(f"{target:8}{name:28}{f'LOST: {lack}' if lack else 'ok'}")
    return any(lack for *_, lack in results)


if __name__ == "__main__":
    sys.exit(main())
