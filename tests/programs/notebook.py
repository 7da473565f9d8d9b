"""Runs cells in a real kernel, and prints what each gave as JSON. Arguments: the kernel's name, and the cells."""

import json
import sys

from jupyter_client.manager import KernelManager

manager = KernelManager(kernel_name=sys.argv[1], transport="ipc", ip="kernel")
# The kernel copies what is written to its descriptors into the cell, and passes it on as well.
manager.start_kernel(stdout=sys.stderr)
client = manager.blocking_client()
client.start_channels()
results = []


def keep(message):
    kind, content = message["msg_type"], message["content"]
    if kind == "stream":
        results[-1][content["name"]] += content["text"]
    elif kind == "execute_result":
        results[-1] |= content["data"]
    elif kind == "error":
        results[-1]["error"] = f"{content['ename']}: {content['evalue']}"


try:
    client.wait_for_ready(timeout=120)
    for cell in sys.argv[2:]:
        results.append({"stdout": "", "stderr": ""})
        reply = client.execute_interactive(cell, output_hook=keep, timeout=120)
        while "end of stderr" in cell and "end of stderr" not in results[-1]["stderr"]:
            keep(client.get_iopub_msg(timeout=120))
        results[-1]["number"] = reply["content"]["execution_count"]
finally:
    client.stop_channels()
    manager.shutdown_kernel()
print(json.dumps(results))
