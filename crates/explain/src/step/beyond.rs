//! Says how much of a step could be foreseen, and guesses at the rest.

use whyoom_report::{Phase, Role};

use super::forecast::{Forecast, Unseen};
use super::seen::Seen;
use super::{further_calls, input, logits, pictures};
use crate::roles::Item;

impl Forecast {
    /// Whether a part of a forward pass is still to come that nothing is known of.
    pub fn is_guessed(&self) -> bool {
        let is_building_a_graph = self.is_training && self.step.phase == Phase::Forward;
        matches!(self.unseen, Some(Unseen::Layers { .. } | Unseen::Loss)) || (is_building_a_graph && self.guess > 1.0)
    }

    /// `read` gives the text of a source file.
    pub(super) fn look_beyond(&mut self, seen: &Seen, read: &dyn Fn(&str) -> Option<String>) {
        let &Seen { sorted, setup, facts, blocks, ahead, has_fitted, .. } = seen;
        self.judge(seen);
        self.guess_the_rest(seen);
        if ahead.is_in_a_recurrence && !has_fitted {
            self.unroll(seen);
        } else if self.is_training && !has_fitted && self.step.phase == Phase::Forward {
            let has_own_loss = !facts.has_fused_loss && logits::has_own_loss(sorted, blocks);
            self.unseen = self.unseen.or(has_own_loss.then_some(Unseen::Loss));
            let (frames, finished) = (sorted.request.map_or(&[][..], |it| &it.stack.python), blocks.finished_calls());
            self.call_again(finished, further_calls::count(frames, &setup.model.names, finished, read));
        }
    }

    fn judge(&mut self, &Seen { device, ahead, facts, setup, has_fitted, .. }: &Seen) {
        let is_read = setup.is_read && !facts.hides_its_state;
        // Such as a teacher's or an encoder's pass, at the start of a first step.
        let is_before_training = !self.is_training && device.clock.backward_calls == 0 && !setup.optimisers.is_empty();
        let is_whole = self.step.phase == Phase::Forward && ahead.is_whole() && self.likely_logits <= self.load.logits;
        let is_generating = self.load.cache_to_come > 0 && self.step.phase == Phase::Other;
        self.unseen = match self.step.phase {
            Phase::Loading => Some(Unseen::Loading),
            _ if self.state.has_unknown_optimiser => Some(Unseen::Optimiser),
            _ if has_fitted && (is_read || device.clock.backward_calls > 2) => None,
            // A compiled model calls none of its modules, and a recurrence calls them as often as its input is long.
            _ if facts.is_compiled || ahead.is_in_a_recurrence => Some(Unseen::Rest),
            _ if is_before_training => Some(Unseen::Training),
            _ if is_read && (is_generating || is_whole) => None,
            Phase::Forward if is_read && ahead.unknown > 0 => {
                Some(Unseen::Layers { unknown: ahead.unknown, of: ahead.layers })
            }
            _ => Some(Unseen::Rest),
        };
    }

    fn guess_the_rest(&mut self, &Seen { sorted, blocks, ahead, has_fitted, .. }: &Seen) {
        self.guess = match self.unseen {
            Some(Unseen::Layers { unknown, of }) if self.keeps_a_graph => {
                let by_count = of as f64 / of.saturating_sub(unknown).max(1) as f64;
                let is_a_picture = |item: &&Item| item.stack.passes_through("/torch/nn/modules/conv.py");
                let live = sorted.bytes_of(Role::Activations) as f64;
                // A model that only begins with a convolution, as a vision transformer does, keeps little of it.
                let of_pictures: u64 =
                    sorted.items.iter().chain(&sorted.request).filter(is_a_picture).map(|it| it.bytes).sum();
                let whole = pictures::whole_over_finished(blocks).filter(|_| of_pictures as f64 > live / 20.0);
                self.is_guess_informed = whole.is_some();
                whole.map_or(by_count, |whole| {
                    (whole * live / self.load.activations.max(1) as f64).clamp(1.0, by_count.max(1.0) * 2.0)
                })
            }
            Some(Unseen::Layers { .. } | Unseen::Rest | Unseen::Training) if !has_fitted => 2.0,
            _ => 1.0,
        };
        if self.unseen.is_some() && self.is_training {
            // A trained block keeps about two thirds of all that its frozen repeat has allocated.
            self.likely_activations = (self.stacked.work / 3 * 2).saturating_mul(ahead.thawed);
        }
    }

    /// A recurrence goes on for as many turns as its input is long.
    fn unroll(&mut self, &Seen { sorted, blocks, facts, .. }: &Seen) {
        if let Some(((batch, turns), so_far)) = input::batch_and_turns(sorted).zip(blocks.turns()) {
            self.batch = facts.batch.or(Some(batch));
            self.guess = self.guess.max(turns as f64 / so_far as f64);
        }
    }

    /// The inputs of those calls may be of any size, so this is a guess.
    fn call_again(&mut self, finished: u64, further: u64) {
        if further > 0 {
            self.guess *= 1.0 + further as f64 / (finished + 1) as f64;
            self.is_guess_informed |= self.unseen.is_none();
            self.unseen = self.unseen.or(Some(Unseen::CalledAgain));
        }
    }
}
