"""A job that does not fit is told what its whole step needs, and a fix that works as it is written."""

import re
import shlex
from dataclasses import dataclass

import pytest
from dev.device import stand_ins
from dev.packages import pytorch, stack
from harness import CLI, PROGRAMS, usually

UNBOUNDED_MIB = 1 << 20
GIB = 1 << 30


@dataclass
class Job:
    file: str
    name: str
    gib: float
    # Patterns: of the first fix, of the screen, and of what the fixes must not say.
    fix: str
    says: str = ""
    never: str = "help little"
    is_foreseen: bool = True

    def __str__(self):
        return self.name

    def command(self):
        return stack(), PROGRAMS / "steps" / f"in_{self.file}.py", self.name


USUAL = [
    Job("transformers", "llama_batch", 24, "per_device_train_batch_size=2", r"step 1.* of 22 in model\.layers"),
    Job("transformers", "llama_state", 12, "optim=", "No batch size fits: weights, gradients and AdamW's", "batch"),
    Job("transformers", "llama_eager", 16, 'attn_implementation="sdpa"', r"attention scores in model\.layers\[\*\]"),
    Job("transformers", "qwen_logits", 12, "use_liger_kernel", "tensor of logits", "151936|checkpointing|batch"),
    Job("transformers", "bert_classifier", 12, "per_device_train_batch_size", r"batch of about 3\d would fit"),
    Job("transformers", "generation", 5, r"generate\(\)", "KV cache.*max_new_tokens|KV cache.*offloaded", "detach"),
    Job("transformers", "gpt2_loop", 16, "smaller batch of 8", "logits", "per_device|autocast"),
    Job("transformers", "threads_far_ahead", 3, "bfloat16", r"all its weights.* 4\.1GiB", is_foreseen=False),
    Job("others", "lightning_batch", 8, "accumulate_grad_batches", "TransformerEncoderLayer", "per_device"),
    Job("others", "many_pictures", 8, r"vae\.enable_slicing", "up_blocks", "scaled_dot", is_foreseen=False),
    Job("others", "diffusion_transformer", 16, "smaller batch", "enable_gradient_checkpointing"),
    Job("pytorch", "ddp", 6.9, "gradient_as_bucket_view=True", "DDP's buckets", "fused"),
    Job("pytorch", "fsdp", 6, "smaller batch", r"blocks\[\*\]", "with FSDP"),
    Job("pytorch", "vision_transformer", 16, "smaller batch", r"of 12 in encoder\.layers"),
    Job("pytorch", "resnet", 8, "smaller batch", r"guess at the whole is 2\d\..*layer1\[\*\]", is_foreseen=False),
    Job("pytorch", "one_long_text", 4, "Truncate", r"\(outlier-batch\): 20 steps fitted.* 2900 long.* it was 295"),
    Job("pytorch", "cache_for_each_layer", 2, "65536", "KV cache", "detach", is_foreseen=False),
    Job("pytorch", "two_vocabularies", 8, "smaller batch", "logits.*TransformerDecoderLayer and each TransformerEnc"),
    Job("pytorch", "leftover_gradients", 3.4, "zero_grad", "left over from training", is_foreseen=False),
]
WIDE = [
    Job("pytorch", "cache_for_half_frozen_layers", 2, "65536", "KV cache", "detach", is_foreseen=False),
    Job("transformers", "qwen_adapters", 16, "per_device_train_batch_size", "logits", "LoRA|bf16"),
    Job("transformers", "fine_tuning_in_trl", 16, "per_device_train_batch_size", "backward pass", "checkpointing"),
    Job("transformers", "lean_adapters", 5, "per_device_train_batch_size", never="checkpointing|liger|LoRA"),
    Job("transformers", "large_adapters", 24, "batch_size=1.*liger", never="adafactor"),
    Job("transformers", "second_step", 14, "per_device_train_batch_size", "in step 2"),
    Job("transformers", "evaluation", 13, "per_device_eval_batch_size", "logits", "train_batch|checkpointing"),
    Job("transformers", "t5", 16, "per_device_train_batch_size", r"decoder\.block", "liger"),
    Job("transformers", "summaries", 10, "per_device_train_batch_size", r"encoder\.layers", is_foreseen=False),
    Job("transformers", "segmentation", 4.65, "per_device_train_batch_size", r"\(does-not-fit", is_foreseen=False),
    Job("transformers", "segmentation", 7, "per_device_train_batch_size", "tensor of logits"),
    Job("transformers", "experts", 4.7, "per_device_train_batch_size", r"model\.layers \(Mixtral"),
    Job("transformers", "unknown_to_peft", 5.4, 'target_modules="all-linear"'),
    Job("transformers", "shared_layers", 10, "batch_size=[48] ", is_foreseen=False),
    Job("transformers", "frozen_backbone", 4, "per_device_train_batch_size", "step 1", is_foreseen=False),
    Job("transformers", "large_embedding", 10.7, "per_device_train_batch_size", never="64 GPUs|max_length=64"),
    Job("transformers", "long_prompts", 1.5, r"generate\(\)", "layer 1 of 22", is_foreseen=False),
    Job("transformers", "bert_loop", 16, "smaller batch", "logits"),
    Job("transformers", "distillation", 9.5, "smaller batch", "more than cross-entropy", is_foreseen=False),
    Job("transformers", "scoring", 6.5, "smaller batch", "MistralAttention", is_foreseen=False),
    Job("transformers", "scoring", 12.4, "smaller batch", "MistralMLP", is_foreseen=False),
    Job("transformers", "large_vocabulary", 16.6, "checkpointing", "logits"),
    Job("transformers", "forgotten_no_grad", 8, r"torch\.no_grad"),
    Job("transformers", "from_a_checkpoint", 3, "bfloat16", r"all its weights.* 4\.1GiB", is_foreseen=False),
    Job("transformers", "moved_to_the_gpu", 3, "dtype=torch.bfloat16", r"all its weights.* 4\.1GiB", is_foreseen=False),
    Job("others", "lightning_one_sample", 5.2, "checkpoint", "batch is 1 already", "batch"),
    Job("others", "one_large_picture", 4.2, r"vae\.enable_tiling", never="slicing", is_foreseen=False),
    Job("pytorch", "own_attention", 6, "scaled_dot", "attention scores in blocks"),
    Job("pytorch", "frozen_below", 0.7, "smaller batch", "step 1.*layer 7 of 12", is_foreseen=False),
    Job("pytorch", "frozen_below", 0.55, "smaller batch", "step 1.*layer [1-6] of 12", is_foreseen=False),
    Job("pytorch", "checked_first", 2, "smaller batch", r"encoder\.layers", is_foreseen=False),
    Job("pytorch", "words_from_an_lstm", 6, "smaller batch", "logits", "batch of 1,"),
    Job("pytorch", "dilated", 4.4, "smaller batch of 2", r"guess at the whole is 1\d\.", is_foreseen=False),
    Job("pytorch", "dilated", 2.6, "smaller batch of [24]", never="batch of 1,", is_foreseen=False),
    Job("pytorch", "loss_under_autocast", 12.7, "smaller batch", "backward pass"),
    Job("pytorch", "optimiser_temporaries", 6.7, "fused=True", "optimiser's update", "batch"),
    Job("pytorch", "two_calls", 4.5, "smaller batch", "of 12 in blocks"),
    Job("pytorch", "two_calls", 2, "smaller batch", "calls the model again", is_foreseen=False),
    Job("pytorch", "compiled", 4.3, "smaller batch.*accumulated", "step 1", is_foreseen=False),
    Job("pytorch", "deepspeed_batch", 8.5, "train_micro_batch_size_per_gpu", r"module\.blocks", is_foreseen=False),
    Job("pytorch", "deepspeed_state", 4.1, "offload_optimizer", "backward pass", "batch", is_foreseen=False),
    Job("pytorch", "recurrence", 2, "smaller batch of 64", is_foreseen=False),
]


def start(run, *command, mib, is_watched=False):
    preload = " ".join(map(str, [run.shim] * is_watched + stand_ins()))
    return run.bare(*command, LD_PRELOAD=preload, SIM_MIB=int(mib), SIM_KEPT_KIB=1024, HF_HUB_OFFLINE=1)


def fail(run, job):
    result = start(run, *job.command(), mib=job.gib * 1024, is_watched=True)
    assert result.status == 1 and "OutOfMemoryError" in result.stderr, result.stderr
    return result


@pytest.mark.parametrize("job", usually(USUAL, USUAL + WIDE), ids=str)
def test_the_need_is_near_the_true_peak_and_the_first_fix_makes_the_job_fit(run, job):
    report = fail(run, job).reports("oom")[-1]
    file = max(run.folder.glob("whyoom-reports/*-oom.json"))
    finding, screen = report["findings"][0], run.bare(CLI, "report", file, "--format", "summary").stdout
    assert len(screen.splitlines()) <= 40 and re.search(job.says, " ".join(screen.split())), screen
    assert finding["needs_is_lower_bound"] == (not job.is_foreseen) == ("cannot be foreseen" in finding["evidence"])
    fixes = finding["fix"].split(". Or ")
    assert re.search(job.fix, fixes[0]) and not re.search(job.never, finding["fix"]), screen
    assert len(fixes) + finding["fix"].count("; and ") <= 3
    [gpu] = report["devices"]
    assert sum(share["bytes"] for share in gpu["shares"]) == sum(pool["in_use_bytes"] for pool in gpu["pools"])

    unbounded = start(run, *job.command(), mib=UNBOUNDED_MIB)
    assert unbounded.status == 0, unbounded.stderr
    peak = int(unbounded.stdout.split("peak ")[-1])
    assert (0.70 * peak if job.is_foreseen else 0) <= finding["needs_bytes"] <= 1.05 * peak, screen

    fixed = start(run, *job.command(), finding["fix"], mib=job.gib * 1024)
    assert fixed.status == 0, screen + fixed.stderr


def test_the_check_command_runs_as_it_is_printed_and_agrees(run):
    job = Job("pytorch", "own_attention", 6, "")
    finding = fail(run, job).report("oom")["findings"][0]
    _, *arguments = shlex.split(finding["check"])
    rehearsal = run.bare(CLI, *arguments, LD_LIBRARY_PATH="")
    allocated = float(re.search(r"([\d.]+)GiB  allocated at the peak", rehearsal.stdout)[1])
    assert rehearsal.status == 1 and finding["needs_bytes"] == pytest.approx(allocated * GIB, rel=0.1)


def test_holes_are_not_the_cause_where_the_step_would_not_fit_without_them(run):
    source = PROGRAMS / "steps/holes.py"
    for layers, cause in [(4, "fragmentation"), (40, "does-not-fit")]:
        report = max(run(pytorch(), source, str(layers)).reports("oom"), key=lambda report: report["unix_time_ms"])
        assert [finding["cause"] for finding in report["findings"]] == [cause]


def test_holes_are_not_the_cause_in_a_teachers_pass_where_the_training_would_not_fit(run):
    finding = run(pytorch(), PROGRAMS / "steps/holes.py", "4", "teacher").report("oom")["findings"][0]
    assert finding["cause"] == "does-not-fit" and "no training has begun" in finding["evidence"]


def test_the_failures_own_traceback_is_not_taken_for_an_earlier_one(run):
    report = run(pytorch(), PROGRAMS / "steps/in_pytorch.py", "in_a_python_kernel").report("oom")
    assert [finding["cause"] for finding in report["findings"]] == ["oversized-request"]


def test_with_no_walk_nothing_is_claimed_to_be_foreseen(run):
    result = run(pytorch(), PROGRAMS / "steps/in_pytorch.py", "own_attention", SIM_MIB=6144, WHYOOM_HOLDER="off")
    finding = result.report("oom")["findings"][0]
    assert finding["needs_is_lower_bound"] and "smaller batch" in finding["fix"]
    assert "activations in Block" in result.stderr


def test_reading_the_setup_runs_none_of_the_jobs_code(run):
    result = run.unchanged(pytorch(), PROGRAMS / "steps/watchful.py")
    assert result.stdout == "[]\n" and result.report("oom")["step"]["layers"] == 40


@pytest.mark.parametrize(
    ("phase", "fix"),
    [("load_model", "tensor_parallel_size=2"), ("profile_run", "max_model_len=16384"), ("serve", "utilization=0.81")],
)
@pytest.mark.wide_after(1)
def test_vllm_is_told_the_setting_for_what_it_was_doing(run, phase, fix):
    """vLLM needs its kernels, so this is a file with its path and the names that its worker has."""
    worker = run.folder / "site-packages/vllm/v1/worker/gpu_worker.py"
    worker.parent.mkdir(parents=True)
    worker.write_text((PROGRAMS / "steps/like_vllm.py").read_text())
    assert fix in run(pytorch(), worker, phase).report("oom")["findings"][0]["fix"]
