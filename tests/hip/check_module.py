"""check_module.py MODULE: what the compiler has made of the hip back end, by LLVM's tools."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LLVM = subprocess.check_output(["hipconfig", "--hipclangpath"], text=True).strip()
TARGETS = ("gfx90a", "gfx942", "gfx950")
SCALED_MFMA = r"v_mfma_scale_f32_16x16x128_f8f6f4 .* cbsz:4 blgp:4"
CONVERSION = "v_cvt_scalef32_pk_fp4_bf16"
BF16_MFMA = r"v_mfma_f32_16x16x16_?bf16"
READ_ONCE = r"global_load_dwordx4 .* nt"
# The direct path's loads of a row block's chunk of tokens, with no wait or branch between them.
ONE_TRIP = r"(?m)(?:^.*_load_dwordx4 v(?!.* nt).*\n(?:(?!.*(?:vmcnt|s_cbranch|_load_)).*\n)*){8}"
# Part of a mangled name: the targets, how many such kernels each has, and what is in every one.
INTENDED = {
    "4gemmILb1": (TARGETS, 1, [BF16_MFMA]),
    "4packILb1": (["gfx950"], 2, [CONVERSION]),
    "6directILb1": (["gfx950"], 5, [CONVERSION, SCALED_MFMA, READ_ONCE, ONE_TRIP]),
    "6tilingILb1": (["gfx950"], 3, [SCALED_MFMA, "global_load_lds_dwordx4", "ds_read_b128"]),
    "6directILb0": (["gfx942"], 4, ["v_perm_b32", BF16_MFMA, READ_ONCE, ONE_TRIP]),
    "6tilingILb0": (["gfx942"], 1, ["v_perm_b32", BF16_MFMA, "global_load_lds_dword "]),
}
# The stage that has arrived must not wait for the copies that have just been started.
STALL = r"global_load_lds(?:(?!s_barrier|v_mfma).)*vmcnt(?:(?!s_barrier|v_mfma).)*ds_read"
# Two conversions in a row into one register, where the instruction set wants a gap.
CROWDED = rf"{CONVERSION} (v\d+),.*\n\s+{CONVERSION} \1,"


def tool(name, *arguments):
    return subprocess.check_output([f"{LLVM}/llvm-{name}", *arguments], text=True)


def kernels_of(objects):
    """Each kernel's name, its notes and its code."""
    for path in objects:
        parts = re.split(r"^[0-9a-f]+ <(\w+)>:$", tool("objdump", "-d", path), flags=re.M)
        code = dict(zip(parts[1::2], parts[2::2], strict=True))
        for notes in tool("readelf", "--notes", path).split("- .agpr_count")[1:]:
            name = re.search(r"\.symbol: +(\w+)\.kd", notes)[1]
            yield name, notes, code[name]


def faults_of(target, kernels):
    for name, notes, code in kernels:
        if re.search(r"spill_count: +[1-9]", notes):
            yield f"{name} spills"
        if "gfx950" in name and not re.search(r"private_segment_fixed_size: +0$", notes, re.M):
            yield f"{name} keeps something in scratch memory"
        if re.search(STALL, " ".join(re.findall(r"^\s+(\w+(?: vmcnt)?)", code, re.M))):
            yield f"{name} does not overlap its copies with its products"
        if re.search(r"v_mfma_scale.* op_sel(_hi)?:\[0?,?1", code):
            yield f"{name} selects a scale's byte, which some compilers drop"
        if re.search(CROWDED, code):
            yield f"{name} converts into one register twice in a row"
    for part, (targets, count, instructions) in INTENDED.items():
        found = [code for name, _, code in kernels if part in name and target in targets]
        if target in targets and len(found) != count:
            yield f"there are {len(found)} of {part}, not {count}"
        for instruction in instructions:
            if not all(re.search(instruction, code) for code in found):
                yield f"{part} lacks {instruction}"


def main(module):
    faults = []
    with tempfile.TemporaryDirectory() as folder:
        tool("objdump", "--offloading", shutil.copy(module, folder))
        for target in TARGETS:
            kernels = list(kernels_of(Path(folder).glob(f"*{target}")))
            faults += [f"{target}: {fault}" for fault in faults_of(target, kernels)]
            print(f"{target}: {len(kernels)} kernels")
    return "\n".join(faults) or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
