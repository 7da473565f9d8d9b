//! The parts of a step's memory, and the peak that they make together.

/// Each figure is the most that its part takes in the step, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub weights: u64,
    pub gradients: u64,
    pub optimiser: u64,
    /// The temporaries of the optimiser's update.
    pub update: u64,
    pub buckets: u64,
    /// Gradients that training has left, while the job does something else.
    pub leftover: u64,
    /// Those that the job has set up for each layer.
    pub buffers: u64,
    pub data: u64,
    pub workspace: u64,
    /// Autocast's copies of the weights.
    pub casts: u64,
    /// What the forward pass keeps, without the next two.
    pub activations: u64,
    pub scores: u64,
    pub cache: u64,
    /// What the cache gains from the tokens that are still to be generated.
    pub cache_to_come: u64,
    /// The logits, and what the loss and its gradient make of them.
    pub logits: u64,
    /// What one layer needs while it runs, beyond what it keeps.
    pub working: u64,
    /// The gradients are still there during a forward pass, as when they are accumulated.
    pub keeps_gradients: bool,
}

fn sum<const N: usize>(parts: [u64; N]) -> u64 {
    parts.into_iter().fold(0, u64::saturating_add)
}

pub fn scaled(bytes: u64, factor: f64) -> u64 {
    (bytes as f64 * factor) as u64
}

impl Load {
    /// What is there all through the step.
    pub fn resident(&self) -> u64 {
        sum([self.weights, self.optimiser, self.buckets, self.leftover, self.buffers, self.data, self.workspace])
    }

    /// The model's own state, which no batch size changes.
    pub fn state(&self) -> u64 {
        sum([self.weights, self.gradients, self.optimiser, self.buckets])
    }

    /// Few of the weights are trained, as with adapters, or none.
    pub fn is_frozen(&self) -> bool {
        self.gradients.max(self.buckets) <= self.weights / 10
    }

    /// The part of the peak that goes with the batch.
    pub fn of_the_batch(&self) -> u64 {
        let pass = sum([self.activations, self.scores, self.logits.max(self.working)]);
        self.cache.saturating_add(pass.max(self.cache_to_come))
    }

    /// The gradients come as the activations go, so the peak is at the end of one pass or at that of the other.
    pub fn peak(&self) -> u64 {
        let forward = sum([self.casts, self.of_the_batch(), if self.keeps_gradients { self.gradients } else { 0 }]);
        self.resident().saturating_add(forward.max(self.gradients.saturating_add(self.update)))
    }

    pub fn with_batch(mut self, factor: f64) -> Load {
        let Load { activations, scores, cache, cache_to_come, logits, working, .. } = &mut self;
        for bytes in [activations, scores, cache, cache_to_come, logits, working] {
            *bytes = scaled(*bytes, factor);
        }
        self
    }
}
