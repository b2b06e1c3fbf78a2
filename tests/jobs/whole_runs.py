"""A job with many items, and how to hold a run of it against an unbroken one."""

import json
import struct

import h5py
from conftest import BOTH
from reference import to_bits

# Outputs from less than a page to several, so that ranks have pages of their own and shared ones.
LAYERS = (
    'name = "m{m}"; each = { m = [1, 2, 3, 40, 41, 42, 300, 301, 500, 700]; }; op = "dual_gemm";'
    'input = "random:{m}x96"; gate = "random:3x200x96"; up = "random:3x200x96";'
    "rows = { groups = 3; };"
)
SAVE_ALL = BOTH + 'save = ["output", "quantized"];'


def tensors(path):
    found = {}

    def keep(name, node):
        if isinstance(node, h5py.Dataset) and "/" in name:
            found[name] = node[()].tobytes()

    with h5py.File(path) as file:
        file.visititems(keep)
    return found


def assert_done_items_equal(folder, whole):
    done = [f"/{r['layer']}/{r['recipe']}/" for r in folder.rows() if r["status"] == "done"]
    for name, data in tensors(folder.out).items():
        assert data == whole[name] or not any(item in name + "/" for item in done), name
    return len(done)


def write_checkpoint(folder, weights):
    """The least that `export` takes, without PyTorch."""
    header, data = {}, b""
    for name, values in weights.items():
        offsets = [len(data), len(data) + 2 * values.size]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": values.shape, "data_offsets": offsets}
        data += to_bits(values).tobytes()
    text = json.dumps(header).encode()
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
