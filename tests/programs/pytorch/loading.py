"""Loads two small models as transformers does, on threads of its own, and then a third for which there is no room.

transformers first takes one block on the calling thread, of at most the GPU's size less 1.2 GiB. On a GPU that is
hardly larger than that, as with a model that is larger than its GPU, it is a loader's thread that fails.
"""

from concurrent.futures import ThreadPoolExecutor

import torch
from transformers import LlamaConfig, LlamaForCausalLM


def save(folder, layers):
    config = LlamaConfig(vocab_size=512, hidden_size=256, intermediate_size=1024, num_hidden_layers=layers)
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def weights(model):
    return sum(weight.nbytes for weight in model.parameters())


small, large = save("small", 1), save("large", 3)
first = LlamaForCausalLM.from_pretrained(small, device_map="cuda")  # the first
second = LlamaForCausalLM.from_pretrained(large, device_map="cuda")  # the second
with ThreadPoolExecutor() as pool:
    unrelated = pool.submit(torch.nn.Linear, 1024, 1024, bias=False, device="cuda").result()
print(weights(first), weights(second), weights(unrelated), flush=True)

torch.cuda.set_per_process_memory_fraction(torch.cuda.memory_reserved() / torch.cuda.mem_get_info()[1])
LlamaForCausalLM.from_pretrained(large, device_map="cuda")  # the third
