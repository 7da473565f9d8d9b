//! There is no trend and the request is ordinary: the job needs more than there is.

use whyoom_report::units::Bytes;
use whyoom_report::{Cause, Finding, Split};
use whyoom_track::framework::Framework;

use super::case::Case;
use super::graph_pools::PrivatePools;
use super::split::{self, Part};

pub fn find(case: &Case) -> Option<Finding> {
    let (in_use, capacity) = (case.snapshot.in_use(), case.capacity());
    case.failure.filter(|_| in_use > 0 && in_use.saturating_add(case.wanted()) >= capacity / 4 * 3)?;
    let refused = case.failure?.refused_bytes.unwrap_or(0);
    let least = case.need().saturating_sub(capacity).max(refused.saturating_sub(case.free()));
    let missing = (least > 0 && case.device.ledger.free_bytes.is_some()).then_some(least);
    let mut evidence = match missing {
        Some(missing) => format!(
            "No trend explains this. The job needs at least {} more than the {} that it can use.",
            Bytes(missing),
            Bytes(capacity),
        ),
        None => format!("No trend explains this. The job has {} in use, and too little is left.", Bytes(in_use)),
    };
    let split = case.uses_pytorch().then_some(case.parts.split);
    let fix = match split {
        Some(split) => {
            let parts = split.named().into_iter().filter(|&(_, bytes)| bytes > 0);
            let parts: Vec<String> = parts.map(|(name, bytes)| format!("{} {name}", Bytes(bytes))).collect();
            evidence += &format!(" So far it has {}.", parts.join(", "));
            let private = case.failed_pool().map_or(0, |pool| PrivatePools::of(case).idle_in(pool));
            let idle = case.device.ledger.cached_bytes.saturating_sub(private);
            let setting = case.expandable_segments().filter(|_| idle >= case.noticeable());
            let besides = setting.map(|setting| format!(" {setting} would win back up to {} in gaps.", Bytes(idle)));
            advice(case, split) + &besides.unwrap_or_default()
        }
        None => elsewhere(case),
    };
    Some(Finding { split, missing_bytes: missing, ..case.at_request(Cause::DoesNotFit, in_use, evidence, fix) })
}

/// The fix for a job that is not PyTorch's.
fn elsewhere(case: &Case) -> String {
    let Some(terms) = case.framework().and_then(Framework::terms) else {
        return "Shrink the largest sites below, free each buffer as soon as it is done with, or use a larger device."
            .into();
    };
    // JAX leaves a quarter of the device alone, of which its libraries need little.
    let unused = (case.device_free() - case.free()).saturating_sub(case.noticeable());
    match case.framework() == Some(Framework::Jax) && unused >= case.noticeable() {
        true => format!("{} A higher {} would give it up to {} more.", terms.shrink, terms.cap, Bytes(unused)),
        false => terms.shrink.into(),
    }
}

/// Goes by the largest part, and leaves out what the job does already.
fn advice(case: &Case, split: Split) -> String {
    let stacks = || {
        let failed = case.failure.map(|failure| &failure.origin.stack);
        case.snapshot.chunks().map(|(_, chunk)| &chunk.origin.stack).chain(failed)
    };
    let uses = |path: &str| stacks().any(|stack| stack.passes_through(path));
    let is_full_precision = !case.parts.has_half_precision;
    let optimiser = split.optimiser_bytes + case.parts.still_to_come;
    let model = split.weights_bytes + split.gradients_bytes + optimiser;
    let is_updating_at_once = case.failure.is_some_and(|failure| {
        let stack = &failure.origin.stack;
        split::is_update(stack) && stack.python[0].code.function.starts_with("_multi_tensor_")
    });
    let has_moments = optimiser > 0 && !["/bitsandbytes/", "/sgd.py", "adafactor.py"].into_iter().any(uses);
    let shard = (!uses("/distributed/fsdp/"), "shard the model over several devices (FSDP)");
    let (opening, ways): (&str, &[(bool, &str)]) = if is_updating_at_once {
        (
            "The optimiser's update makes temporaries as large as the model",
            &[(true, "give it foreach=False, or fused=True where it has that")],
        )
    } else if split.other_bytes > model.max(split.activations_bytes) {
        (
            "Most is tensors made outside the model",
            &[
                (true, "keep data on the host and move one batch at a time"),
                (true, "del each large tensor when it is done with"),
            ],
        )
    } else if split.activations_bytes >= model.min(case.capacity() / 3)
        && case.parts.of_request != Some(Part::Optimiser)
    {
        let is_training = !case.snapshot.pinned.is_empty();
        (
            "Activations grow with the batch",
            &[
                (
                    true,
                    if is_training {
                        "use a smaller batch and accumulate gradients, or smaller inputs"
                    } else {
                        "use a smaller batch"
                    },
                ),
                (is_training && !uses("/torch/utils/checkpoint.py"), "recompute them with torch.utils.checkpoint"),
                (is_full_precision, "run under torch.autocast with bfloat16"),
            ],
        )
    } else {
        (
            "A smaller batch will help little, since the model's own state takes the room",
            &[
                (has_moments, "use an optimiser with less state (SGD, Adafactor, 8-bit Adam)"),
                (optimiser > 0 && uses("/sgd.py"), "do without momentum"),
                (is_full_precision, "keep the weights in bfloat16"),
                (split.gradients_bytes > 0, "train fewer weights"),
                shard,
                (true, "use a smaller model"),
            ],
        )
    };
    let ways: Vec<&str> = ways.iter().filter(|(applies, _)| *applies).map(|&(_, way)| way).collect();
    format!("{opening}: {}.", ways.join("; or "))
}
