"""Models of transformers with random weights, under its Trainer, in generate(), and in a loop of the job's own."""

import concurrent.futures
import json
import tempfile

import torch
import transformers
from advice import batch, found, launch, number, settings

TINY_LLAMA = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22, "num_key_value_heads": 4}
QWEN = {"hidden_size": 896, "intermediate_size": 4864, "num_hidden_layers": 24, "num_attention_heads": 14}
SMALL_QWEN = QWEN | {"num_key_value_heads": 2, "tie_word_embeddings": True}
QUIET = {"max_steps": 2, "save_strategy": "no", "report_to": [], "disable_tqdm": True}
CAUSAL, MASKED = transformers.AutoModelForCausalLM, transformers.AutoModelForMaskedLM


def build(kind, name, sizes=(), **options):
    config = transformers.AutoConfig.for_model(name, **{"pad_token_id": 0, **dict(sizes)})
    with torch.device("cuda"):
        return kind.from_config(config, **settings("attn_implementation", "dtype", **options))


def texts(length, count=256, label=None):
    length = min(length, number(r"max_length=(\d+)", length))
    return [{"input_ids": [5] * length, "labels": [5] * length if label is None else label}] * count


def tokens(size, length):
    return torch.ones(batch(size), length, dtype=torch.long, device="cuda")


def trainer(model, data, **arguments):
    if found("get_peft_model"):
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(**settings("target_modules")))
    names = ["gradient_accumulation_steps", "activation_checkpointing", "use_liger_kernel", "bf16", "optim"]
    arguments = transformers.TrainingArguments(tempfile.mkdtemp(dir="."), **settings(*names, **arguments), **QUIET)
    return transformers.Trainer(model, arguments, train_dataset=data)


def llama_batch():
    model = build(CAUSAL, "llama", TINY_LLAMA, dtype=torch.bfloat16)
    trainer(model, texts(2048), per_device_train_batch_size=8).train()


def llama_state():
    trainer(build(CAUSAL, "llama", TINY_LLAMA), texts(512), per_device_train_batch_size=1).train()


def llama_eager():
    model = build(CAUSAL, "llama", TINY_LLAMA, dtype=torch.bfloat16, attn_implementation="eager")
    trainer(model, texts(2048), per_device_train_batch_size=1).train()


def qwen_logits():
    model = build(CAUSAL, "qwen2", SMALL_QWEN, dtype=torch.bfloat16)
    trainer(model, texts(8192), per_device_train_batch_size=1, activation_checkpointing=True).train()


def qwen_adapters(length=1024, **arguments):
    import peft

    model = build(CAUSAL, "qwen2", SMALL_QWEN, dtype=torch.bfloat16)
    model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"))
    trainer(model, texts(length), per_device_train_batch_size=8, bf16=True, **arguments).train()


def lean_adapters():
    qwen_adapters(8192, activation_checkpointing=True, use_liger_kernel=True)


def large_adapters():
    import peft

    sizes = {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
    model = build(CAUSAL, "llama", sizes, dtype=torch.bfloat16)
    model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"))
    trainer(model, texts(8192), per_device_train_batch_size=4, activation_checkpointing=True).train()


def bert_classifier():
    model = build(transformers.AutoModelForSequenceClassification, "bert")
    trainer(model, texts(512, label=1), per_device_train_batch_size=64).train()


def second_step():
    """Its first step fits, since the optimiser has no state yet."""
    model = build(CAUSAL, "llama", TINY_LLAMA, dtype=torch.bfloat16)
    trainer(model, texts(1024), per_device_train_batch_size=4).train()


def evaluation():
    model = build(CAUSAL, "llama", TINY_LLAMA, dtype=torch.bfloat16)
    trainer(model, None, per_device_eval_batch_size=32, prediction_loss_only=True).evaluate(texts(2048, 64))


def t5():
    model = build(transformers.AutoModelForSeq2SeqLM, "t5", {"decoder_start_token_id": 0})
    trainer(model, texts(512), per_device_train_batch_size=64).train()


def summaries():
    sample = {"input_ids": [5] * 1024, "labels": [5] * 128}
    trainer(build(transformers.AutoModelForSeq2SeqLM, "bart"), [sample] * 64, per_device_train_batch_size=16).train()


def segmentation():
    model = build(transformers.AutoModelForSemanticSegmentation, "segformer", {"num_labels": 150})
    sample = {"pixel_values": torch.zeros(3, 512, 512), "labels": torch.zeros(512, 512, dtype=torch.long)}
    trainer(model, [sample] * 64, per_device_train_batch_size=16).train()


def experts():
    sizes = {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 12}
    trainer(build(CAUSAL, "mixtral", sizes, dtype=torch.bfloat16), texts(2048), per_device_train_batch_size=8).train()


def unknown_to_peft():
    """PEFT has no layers of its own choice for this model."""
    model = build(CAUSAL, "phi3", {"num_hidden_layers": 12}, dtype=torch.bfloat16)
    trainer(model, texts(256), per_device_train_batch_size=1).train()


def shared_layers():
    sizes = {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}
    trainer(build(MASKED, "albert", sizes), texts(512), per_device_train_batch_size=32).train()


def frozen_backbone():
    model = build(transformers.AutoModelForImageClassification, "dinov2")
    model.base_model.requires_grad_(False)
    sample = {"pixel_values": torch.zeros(3, 224, 224), "labels": 1}
    trainer(model, [sample] * 1024, per_device_train_batch_size=512).train()


def large_embedding():
    model = build(CAUSAL, "bloom", {"hidden_size": 1024, "n_layer": 24, "n_head": 16})
    trainer(model, texts(512), per_device_train_batch_size=8).train()


def fine_tuning_in_trl():
    import datasets
    import tokenizers
    import trl

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"end": 0}, "end"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end", pad_token="end")
    options = settings("gradient_accumulation_steps", "optim", per_device_train_batch_size=32, max_length=2048)
    model, data = build(CAUSAL, "llama", TINY_LLAMA, dtype=torch.bfloat16), datasets.Dataset.from_list(texts(2048))
    config = trl.SFTConfig(tempfile.mkdtemp(dir="."), **options, **QUIET)
    trl.SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer).train()


def from_a_checkpoint():
    config, header, end = transformers.LlamaConfig(**TINY_LLAMA), {}, 0
    with torch.device("meta"):
        weights = CAUSAL.from_config(config).state_dict()
    for name, weight in weights.items():
        header[name] = {"dtype": "F32", "shape": weight.shape, "data_offsets": [end, end := end + weight.nbytes]}
    config.save_pretrained("checkpoint")
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    # The weights are a hole in the file, which takes no room on the disk.
    with open("checkpoint/model.safetensors", "wb") as file:
        file.truncate(file.write(len(text).to_bytes(8, "little") + text) + end)
    CAUSAL.from_pretrained("checkpoint", use_kernels=False, **settings("dtype", device_map="cuda"))


def threads_far_ahead():
    """The loader's threads fill the GPU while the call that started them has assigned a single weight."""
    from transformers import core_model_loading as loader

    assign, start, futures = loader.set_param_for_module, loader.spawn_materialize, []

    def note(*arguments, **options):
        futures.append(start(*arguments, **options))
        return futures[-1]

    def assign_and_wait(*arguments, **options):
        assign(*arguments, **options)
        concurrent.futures.wait(futures)

    loader.spawn_materialize, loader.set_param_for_module = note, assign_and_wait
    from_a_checkpoint()


def generate(sizes, size, length, new_tokens):
    model = build(CAUSAL, "llama", TINY_LLAMA | sizes, dtype=torch.bfloat16)
    prompts, options = tokens(size, length), settings("cache_implementation", max_new_tokens=new_tokens)
    # The simulated device cannot read back whether the text is finished.
    left = iter(range(options["max_new_tokens"], -1, -1))
    model._has_unfinished_sequences = lambda *_, **__: next(left)
    model.eval().generate(prompts, do_sample=False, eos_token_id=None, **options)


def generation():
    generate({"num_hidden_layers": 6, "num_key_value_heads": 32}, 1024, 8, 128)


def long_prompts():
    generate({"hidden_size": 1024, "intermediate_size": 2048, "num_key_value_heads": 32}, 16, 4096, 2)


def own_loop(kind, name, size, length):
    model, ids = build(kind, name).train(), tokens(size, length)
    optimiser = torch.optim.AdamW(model.parameters())
    for step in range(4):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(ids, labels=ids).loss
        loss.backward()
        if step % 2 or len(ids) == size:
            optimiser.step()
            optimiser.zero_grad()


def gpt2_loop():
    own_loop(CAUSAL, "gpt2", 32, 1024)


def bert_loop():
    own_loop(MASKED, "bert", 128, 512)


def distillation():
    teacher, student = build(MASKED, "bert").eval(), build(MASKED, "distilbert").train()
    optimiser, ids = torch.optim.AdamW(student.parameters()), tokens(32, 512)
    for step in range(4):
        with torch.no_grad():
            wanted = teacher(ids).logits
        torch.nn.functional.kl_div(student(ids).logits.log_softmax(-1), wanted.softmax(-1), reduction="sum").backward()
        if step % 2 or len(ids) == 32:
            optimiser.step()
            optimiser.zero_grad()


@torch.no_grad()
def scoring():
    model = build(CAUSAL, "mistral", {"num_hidden_layers": 8}, dtype=torch.bfloat16).eval()
    model(tokens(32, 2048))


def large_vocabulary():
    model = build(CAUSAL, "gemma2", {"num_hidden_layers": 12}, dtype=torch.bfloat16, attn_implementation="eager")
    trainer(model, texts(1024), per_device_train_batch_size=4).train()


def forgotten_no_grad():
    model, ids = build(transformers.AutoModel, "bert").eval(), tokens(128, 512)
    with torch.set_grad_enabled(not found("no_grad")):
        model(ids)


def moved_to_the_gpu():
    with torch.device("meta"):
        model = CAUSAL.from_config(transformers.LlamaConfig(**TINY_LLAMA), **settings("dtype"))
    model.to_empty(device="cpu").to("cuda")


launch(globals())
