"""Stand-ins for the chip's instructions, in LLVM IR. Each tells replay.cpp what it would cost."""

import re

from ascend_emulator.kernels.program import Unmodelled

# The first pattern that matches an instruction's name gives its kind. costs.py has the costs.
VECTOR_KINDS = {
    "division": r"VDIV",
    "transcendental": r"VEXP|VLN|VSQRT",
    "gather": r"VGATHER",
    "reduction": r"VCADD|VCMAX|VCMIN",
    "partial_reduction": r"VCG|VCPADD",
    "scalar_comparison": r"VCMPVS",
    "comparison": r"VCMPV",
    "conversion": r"VCONV",
    "selection": r"VSEL",
    "binary": r"V(ADD|SUB|MUL|MAX|MIN|AND|OR|MLA|MADD)\.",
    "compaction": r"VREDUCE",
    "rearrangement": r"S\.VNCHWCONV|VTRANSPOSE",
    "sort": r"VBS32|VMRGSORT",
    "unary": r"V|MOVEV\.|MOV\.UB\.TO\.UB",
}
_WITHOUT_MASK = r"VBRCB|S\.VNCHWCONV|VBS32|VCMPV"
_WITHOUT_STRIDES = r"S\.VNCHWCONV|VBS32|VGATHER|VC(ADD|MAX|MIN|G|PADD)"
# These instructions pass their arguments on to the named function of replay.cpp.
_FORWARDED = {
    "SET.FLAG": "SetFlag",
    "WAIT.FLAG": "WaitFlag",
    "BARRIER": "Barrier",
    "MOVEMASK": "SetMask",
    "SET.CTRL": "SetControl",
    "GET.CTRL": "Control",
    "GET.BLOCK.IDX": "Block",
    "GET.BLOCK.NUM": "Blocks",
}
_SCALAR_ONLY = r"GET\.|SET\.|MOVEVA|DCCI|free_lock_var|print_|init_debug|finish_debug"
# As `Memory` in core.h.
BUFFER, GLOBAL, UNCACHED = range(3)
_REAL_BITS = {"half": "i16", "bfloat": "i16", "float": "i32", "double": "i64"}


def call(function: str, *arguments: object, result: str = "") -> str:
    """Return the IR that calls a function of replay.cpp. They all take 64-bit integers."""
    listed = ", ".join(f"i64 {argument}" for argument in arguments)
    start = f"{result} = call i64" if result else "call void"
    return f"  {start} @AscendEmulatorCore{function}({listed})"


def stand_in(result: str, symbol: str, types: list[str]) -> str:
    """Return the IR that defines a function whose parameters are ``%a0`` and so on."""
    parameters = ", ".join(f"{type} %a{i}" for i, type in enumerate(types))
    lines = _body(result, symbol.removeprefix("hivm."), types)
    has_value = any(line.startswith("  %value =") for line in lines)
    end = "void" if result == "void" else f"{result} {'%value' if has_value else 'zeroinitializer'}"
    return "\n".join(
        [f"define internal {result} @{symbol}({parameters}) {{", *lines, f"  ret {end}\n}}"]
    )


def _body(result: str, name: str, types: list[str]) -> list[str]:
    if function := _FORWARDED.get(re.sub(r"\.(IMM|REG)$", "", name)):
        arguments = (f"%a{i}" for i in range(len(types)))
        return [call(function, *arguments, result="" if result == "void" else "%value")]
    if name.startswith(("tape.", "LD.DEV")):
        return _taped_load(result, name, types)
    if name.startswith("SBITSET"):
        change = "or i64 %a0, %bit" if name.endswith("1") else "and i64 %a0, %rest"
        return ["  %bit = shl i64 1, %a1", "  %rest = xor i64 %bit, -1", f"  %value = {change}"]
    if name.startswith(("MOV.OUT.TO.UB.ALIGN", "MOV.UB.TO.OUT.ALIGN")):
        stores = "TO.OUT" in name
        address = f"  %address = ptrtoint ptr addrspace(1) %a{int(not stores)} to i64"
        return [address, call("Transfer", int(stores), "%address", "%a2", "%a3")]
    if name.startswith("sync_block_"):
        return [call("Lock", int("unlock" not in name))]
    if re.match(_SCALAR_ONLY, name):
        return []
    for kind, pattern in enumerate(VECTOR_KINDS.values()):
        if re.match(pattern, name):
            return [_vector(kind, name, types)]
    raise Unmodelled(f"the time of the instruction {name}")


def _taped_load(result: str, name: str, types: list[str]) -> list[str]:
    memory = UNCACHED if "DEV" in name else GLOBAL if name.endswith(".1") else BUFFER
    bits = _REAL_BITS.get(result, result)
    return [
        f"  %base = ptrtoint {types[0]} %a0 to i64",
        f"  %address = add i64 %base, {'%a1' if memory == UNCACHED else 0}",
        call("TapedLoad", memory, "%address", result="%wide"),
        f"  %bits = {'bitcast' if bits == 'i64' else 'trunc'} i64 %wide to {bits}",
        f"  %value = bitcast {bits} %bits to {result}",
    ]


def _vector(kind: int, name: str, types: list[str]) -> str:
    """Return the IR that reports a vector instruction.

    One argument, usually the last, packs the instruction's repeats and strides.
    """
    if name.startswith("MOV.UB"):
        return call("Copy", kind, "%a2")
    if name.startswith("VMRGSORT"):
        return call("Merge", kind, "%a2", "%a3")
    last = len(types) - 1 - bool(re.search("order|VSHR", name))
    packed = "%a2" if name.startswith("S.VNCHW") else f"%a{last}"
    widest = max(map(int, re.findall(r"[fsub](8|16|32|64)", name)), default=32)
    lanes = 0 if re.match(_WITHOUT_MASK, name) else 2048 // widest
    if name.startswith("VREDUCE"):
        return call("Compact", kind, packed, lanes)
    three_arrays = sum("addrspace" in type for type in types) == 3 or "VCMPVS" in name
    stride_bits = 0 if re.match(_WITHOUT_STRIDES, name) else 8 if three_arrays else 16
    return call("Vector", kind, packed, lanes, stride_bits)
