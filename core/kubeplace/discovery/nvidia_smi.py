"""Reads cards and their usage from the XML of `nvidia-smi -q -x`."""

import re
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from kubeplace.api.names import NVIDIA_GPU
from kubeplace.api.reports import Card, Slice, Usage
from kubeplace.discovery.nvidia import LOST, ailment, dividing_memory
from kubeplace.discovery.values import bounded, number, pci_address, reading
from kubeplace.placement.errors import InputError, quote

MAX_CHARACTERS = 16 * 2**20

_NO_VALUE = re.compile(
    r"\[?(|N/A|None|REDACTED|Unknown Error|Not Supported|Insufficient Permissions|GPU is lost"
    r"|GPU requires reset|.*deprecated)\]?",
    re.IGNORECASE,
)


def read_xml(text: str) -> list[Card]:
    with reading("nvidia-smi -q -x"):
        elements = _parse(text).findall("gpu")
        if not bounded(len(elements)):
            raise InputError("it lists no GPU")
        cards = [_card(index, gpu) for index, gpu in enumerate(elements)]
        if len({card.id for card in cards}) < len(cards):
            raise InputError("two GPUs have the same UUID")
    memory = {card.model: card.memory_mib for card in cards if card.memory_mib}
    for index, card in enumerate(cards):
        if card.problem == LOST and not card.memory_mib:
            cards[index] = card.model_copy(update={"memory_mib": memory.get(card.model)})
    return cards


def read_usage(text: str) -> dict[str, Usage]:
    """Return each card's usage, by its UUID."""
    found = {}
    with reading("nvidia-smi -q -x"):
        for gpu in _parse(text).findall("gpu"):
            entries = gpu.findall("processes/process_info")
            listed = ((_integer(one, "pid"), _integer(one, "used_memory")) for one in entries)
            processes = [(pid, mib) for pid, mib in listed if pid and mib]
            busy = _integer(gpu, "utilization/gpu_util")
            found[_text(gpu, "uuid") or ""] = Usage(busy_percent=busy, processes=processes)
    return found


def _integer(element: Element, where: str) -> int | None:
    match = re.match(r"([0-9]{1,9})( ?(MiB|%))?$", _text(element, where) or "")
    return int(match[1]) if match else None


def _parse(text: str) -> Element:
    """Return the root element. An inner DTD is refused and Expat loads no other, so no entity expands."""

    def doctype(_name: str, _system: str | None, _public: str | None, has_declarations: bool) -> None:
        if has_declarations:
            raise InputError("its DOCTYPE has declarations, which nvidia-smi never writes")

    if len(text) > MAX_CHARACTERS:
        raise InputError(f"it is longer than the limit of {MAX_CHARACTERS} characters")
    text = text.strip()
    if not text.startswith("<"):
        raise InputError(f"{quote(text)} is not XML" if text else "it is empty")
    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.StartDoctypeDeclHandler = doctype
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise InputError(f"the XML is cut short or broken: {error}") from None
    root = builder.close()
    if root.tag != "nvidia_smi_log":
        raise InputError(f"the root element is {quote(root.tag)}, not nvidia_smi_log")
    return root


def _card(index: int, gpu: Element) -> Card:
    address = pci_address(_text(gpu, "pci/pci_bus_id")) or pci_address(gpu.get("id"))
    identity = _text(gpu, "uuid") or address
    minor = number(_text(gpu, "minor_number"))
    if not identity:
        raise InputError(f"GPU {index} has neither a UUID nor a PCI address")
    paths = [] if minor is None else [f"/dev/nvidia{minor}"]
    instances = gpu.findall("mig_devices/mig_device")
    return Card(
        kind="GPU",
        vendor="nvidia",
        index=index,
        id=identity,
        model=_text(gpu, "product_name"),
        memory_mib=_mib(gpu, "total") or None,
        reserved_mib=_mib(gpu, "reserved"),
        pci_address=address,
        resources=[NVIDIA_GPU],
        paths=paths,
        partitioned=bool(instances) or _text(gpu, "mig_mode/current_mig") == "Enabled",
        slices=dividing_memory([_slice(n, part, identity, paths) for n, part in enumerate(instances)]),
        problem=_problem(gpu),
    )


def _slice(index: int, part: Element, card: str, paths: list[str]) -> Slice:
    gpu_instance, compute_instance = (number(_text(part, f"{of}_instance_id")) for of in ("gpu", "compute"))
    return Slice(
        index=index,
        # The driver's older way to name an instance, since the XML has no UUID for one.
        id=f"MIG-{card}/{index if gpu_instance is None else gpu_instance}/{compute_instance or 0}",
        memory_mib=_mib(part, "total") or None,
        reserved_mib=_mib(part, "reserved"),
        gpu_instance=gpu_instance,
        compute_instance=compute_instance,
        paths=paths,
    )


def _problem(gpu: Element) -> str | None:
    words = {text.strip(" \t\n[]") for text in gpu.itertext()}
    if "GPU is lost" in words:
        return LOST
    counters = [
        *(found for found in gpu.findall("ecc_errors/volatile/*") if "uncorrectable" in found.tag),
        *gpu.findall("ecc_errors/volatile/double_bit/total"),
    ]
    reset_keys = "reset_required", "drain_and_reset_recommended"
    resets = (_text(gpu, f"gpu_reset_status/{key}") for key in reset_keys)
    reset = "Yes" in resets or "GPU requires reset" in words
    return ailment(
        uncorrectable=any(number(_text(counter, ".")) for counter in counters),
        remapping_failed=_text(gpu, "remapped_rows/remapped_row_failure") == "Yes",
        recovery=_text(gpu, "gpu_recovery_action") or ("Reset" if reset else None),
    )


def _text(element: Element, where: str) -> str | None:
    text = " ".join(element.findtext(where, "").split())
    return None if _NO_VALUE.fullmatch(text) else text


def _mib(element: Element, field: str) -> int | None:
    text = _text(element, f"fb_memory_usage/{field}") or ""
    if not re.search(r"\d", text):
        return None
    match = re.fullmatch(r"([0-9]{1,9}) ?Mi?B", text)
    if not match:
        raise InputError(f"fb_memory_usage/{field}: {quote(text)} is not a number of MiB")
    return int(match[1])
