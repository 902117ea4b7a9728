"""Prints, as C++, what the stand-in has to know of one build of NCCL. nccl_layout.h declares it.

usage: nccl_layout.py LIBRARY
"""

import re
import sys

from elftools.elf.elffile import ELFFile

# What NCCL's host code hands to its kernels.
STRUCTS = "ncclDevKernelArgs ncclKernelComm ncclDevChannel ncclDevChannelPeer ncclConnInfo ncclConnFifo"
STRUCTS += " ncclDevWorkBatch ncclDevWorkColl ncclDevWorkP2p"
RUNTIME = re.compile(r"cuda[A-Z]\w*|__cudaLaunchKernel|__cudaGetKernel")


def value(entry, name, default=None):
    attribute = entry.attributes.get(f"DW_AT_{name}")
    return attribute.value if attribute else default


def type_of(entry):
    entry = entry.get_DIE_from_attribute("DW_AT_type")
    return type_of(entry) if entry.tag in ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type") else entry


def members(struct, prefix, start):
    """The path, first bit and width of each, also of those in nested structs. An array has no width."""
    for member in struct.iter_children():
        if member.tag != "DW_TAG_member":
            continue
        kind, name = type_of(member), value(member, "name", b"").decode()
        path = f"{prefix}.{name}" if name else prefix
        bit = start + 8 * value(member, "data_member_location", 0) + value(member, "data_bit_offset", 0)
        width = value(member, "bit_size") or 8 * value(kind, "byte_size", 0)
        if (from_top := value(member, "bit_offset")) is not None:
            bit += 8 * value(member, "byte_size") - from_top - width
        if kind.tag in ("DW_TAG_structure_type", "DW_TAG_union_type"):
            yield from members(kind, path, bit)
        else:
            yield path, bit, width


def fields(library):
    units = library.get_dwarf_info(relocate_dwarf_sections=False).iter_CUs()
    top = next(top for unit in units if value(top := unit.get_top_DIE(), "name").endswith(b"enqueue.cc"))
    defined = (entry for entry in top.iter_children() if entry.tag == "DW_TAG_structure_type" and entry.has_children)
    structs = {value(entry, "name", b"").decode(): entry for entry in defined}
    structs.setdefault("ncclKernelComm", structs.get("ncclDevComm"))  # Its name before 2.28.
    for name in STRUCTS.split():
        yield name, 0, 8 * value(structs[name], "byte_size")
        yield from members(structs[name], name, 0)


def symbols(library):
    for symbol in library.get_section_by_name(".symtab").iter_symbols():
        is_runtime = symbol["st_info"]["type"] == "STT_FUNC" and RUNTIME.fullmatch(symbol.name)
        if is_runtime or symbol.name == "ncclDevFuncRowToId":
            yield symbol.name, symbol["st_value"], symbol["st_size"]


with open(sys.argv[1], "rb") as file:
    print('#include "nccl_layout.h"')
    for function, read in (("NcclFields", fields), ("NcclSymbols", symbols)):
        rows = "".join(f'    {{"{name}", {start}, {size}}},\n' for name, start, size in read(ELFFile(file)))
        print(f"std::span<const Extent> {function}() {{\n  static const Extent kRows[] = {{\n{rows}  }};")
        print("  return kRows;\n}")
